//! Data sources: code of the program's that runs when a recording asks for it by name.

mod instances;
mod process;

pub(crate) use instances::Instances;
pub use instances::StopToken;

use crate::backend::BACKENDS;
use crate::channel::{Sender, channel};
use crate::os::thread;
use crate::track::Track;
use fxtrace_ipc::control::MAX_NAME_BYTES;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

/// One recording's use of a [`DataSource`]. Its callbacks run in order, on a thread of its own, so one
/// that blocks or panics affects nothing else.
pub trait Instance {
    /// The recording has started, or the source has joined one that had.
    fn start(&mut self) {}

    /// Called after [`Self::start`], and again after each delay that it returns. For sources that poll.
    fn tick(&mut self) -> Option<Duration> {
        None
    }

    /// Write whatever is held back: the recording is about to be flushed or saved.
    fn flush(&mut self) {}

    /// Earlier events may no longer be in the trace, so write again whatever later ones rely on. Called
    /// at each rotation, and every few seconds in circular mode.
    fn clear_incremental_state(&mut self) {}

    /// The recording is stopping. It waits, for up to its timeout, until `done` is finished or dropped,
    /// and keeps what is written until then.
    fn stop(&mut self, done: StopToken) {
        done.finish();
    }
}

/// What a new [`Instance`] is given.
#[non_exhaustive]
pub struct Setup {
    /// The JSON after `=` in `--data-source NAME=JSON`, or nothing.
    pub config: String,
    /// Events written `on:` this track go to the instance's recording alone, whatever their category.
    pub track: Track,
}

/// What a writer does when its buffer is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Waits for room, but drops after a second without progress.
    Wait,
    /// Drops the event, and counts it.
    Drop,
}

/// A named producer of events that recordings turn on with `--data-source NAME[=JSON]`.
///
/// ```
/// use fxtrace::{DataSource, Instance, Setup, Track};
///
/// struct CacheDump(Track);
///
/// impl Instance for CacheDump {
///     fn start(&mut self) {
///         fxtrace::instant!(on: self.0, "cache", "entry", "key" => "a");
///     }
/// }
///
/// DataSource::new("cache", |setup: Setup| CacheDump(setup.track)).register();
/// ```
#[derive(Clone)]
pub struct DataSource {
    name: String,
    when_full: Option<WhenFull>,
    set_up: Arc<dyn Fn(Setup) -> Box<dyn Instance> + Send + Sync>,
}

impl DataSource {
    /// A source for which each recording gets its own instance from `set_up`.
    pub fn new<I: Instance + 'static>(
        name: &str,
        set_up: impl Fn(Setup) -> I + Send + Sync + 'static,
    ) -> Self {
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        Self { name, when_full: None, set_up: Arc::new(move |setup| Box::new(set_up(setup))) }
    }

    /// Overrides the recording's `--when-full` for this source's events.
    #[must_use]
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full: Some(when_full), ..self }
    }

    /// Offers the source to recordings, running ones included. Registering it again does nothing.
    ///
    /// A program that has sources and has called [`init`](crate::init) gets a second thread, from which
    /// instances get theirs. A forked child has no sources until it registers its own.
    pub fn register(&self) {
        if cfg!(feature = "disabled") {
            return;
        }
        let mut registered = registered();
        if !registered.sources.iter().any(|source| Arc::ptr_eq(&source.set_up, &self.set_up)) {
            registered.sources.push(self.clone());
            registered.start_spawner_if_needed();
            drop(registered);
            BACKENDS.iter().for_each(|backend| backend.announce_mail());
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Registered {
    sources: Vec<DataSource>,
    /// The link thread cannot start instances itself: they would not see the program's descriptors.
    spawner: Option<Sender<Job>>,
}

impl Registered {
    fn start_spawner_if_needed(&mut self) {
        if self.spawner.is_none() && !self.sources.is_empty() && MAY_START_THREADS.load(Relaxed) {
            let (spawner, jobs) = channel::<Job>();
            thread::spawn(c"fxtrace-sources", move || {
                while let Some(job) = jobs.receive() {
                    thread::spawn(c"fxtrace-source", job);
                }
            });
            self.spawner = Some(spawner);
        }
    }
}

/// Whether tracing has been started. The lock on [`Registered`] orders it.
static MAY_START_THREADS: AtomicBool = AtomicBool::new(false);
/// A forked child cannot trust a lock that another thread held, so it moves on to the next.
static REGISTERED: [Mutex<Registered>; 8] =
    [const { Mutex::new(Registered { sources: Vec::new(), spawner: None }) }; 8];
static CURRENT: AtomicU32 = AtomicU32::new(0);

fn current() -> &'static Mutex<Registered> {
    &REGISTERED[CURRENT.load(Relaxed) as usize % REGISTERED.len()]
}

fn registered() -> MutexGuard<'static, Registered> {
    current().lock().unwrap_or_else(PoisonError::into_inner)
}

/// In a forked child: forgets the parent's sources, whose threads are gone.
pub(crate) fn forget_all() {
    match current().try_lock() {
        Ok(mut registered) => std::mem::forget(std::mem::take(&mut *registered)),
        Err(TryLockError::WouldBlock | TryLockError::Poisoned(_)) => {
            _ = CURRENT.fetch_add(1, Relaxed)
        }
    }
}

/// Says that tracing has been started, before which there must be no thread.
pub(crate) fn allow_threads() {
    MAY_START_THREADS.store(true, Relaxed);
    registered().start_spawner_if_needed();
}
