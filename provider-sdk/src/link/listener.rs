//! The thread for the features that must act while the program writes no events: data sources, the
//! `tracing` layer, and recording in process. Each backend has at most one.
//!
//! It shares the program's descriptors and has every signal blocked. While nothing is recorded it makes
//! no system call but `futex`.

use super::entry_points::{has_joined, refresh_for_listener};
use super::state::{CONNECTIONS, PAGES};
use crate::backend::{BACKENDS, gate};
use crate::lock::{Lock, Locked, retry};
use crate::os::fork;
use crate::os::thread::{self, ExitHook};
use crate::states::BACKEND_COUNT;
use fxtrace_ipc::control::{ToManager, ToProvider};
use fxtrace_ipc::process::{numbers_after, read_small_file};
use fxtrace_ipc::{THREAD_NAME, futex};
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Duration;

/// How often [`Listener::tick`] runs during a recording.
const RECORDED_PERIOD: Duration = Duration::from_millis(500);
/// A manager wakes the thread, except when it has to reach a deleted page through `/proc`.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
/// How soon the process ends after its last thread, if `main` has called `pthread_exit`.
const ORPHANED_PERIOD: Duration = Duration::from_millis(50);

/// A feature's part in one connection. None of its methods may run the program's code, or block.
pub(crate) trait Listener {
    /// Categories may have been turned on or off.
    fn recordings_changed(&mut self) {}

    /// The manager has sent a message. The thread confirms all but those for a data source.
    fn hear(&mut self, _: &ToProvider) {}

    /// The thread has woken.
    fn tick(&mut self, _is_recorded: bool) {}
}

/// Makes a feature's [`Listener`] for each new connection.
pub(crate) type NewListener = fn(Outbox) -> Box<dyn Listener>;

/// Sends messages to one backend's manager, for as long as one connection lasts.
#[derive(Clone, Copy)]
pub(crate) struct Outbox {
    pub backend: usize,
    connection: u32,
}

impl Outbox {
    /// The backend's present connection.
    pub fn of(backend: usize) -> Self {
        Self { backend, connection: CONNECTIONS[backend].load(Relaxed) }
    }

    pub fn send(self, message: &ToManager) {
        static SENDING: Lock = Lock::new();
        let (bytes, backend) = (message.encode(), &BACKENDS[self.backend]);
        let (_sending, _pass) = (SENDING.lock(), gate::enter());
        if let Some(control) =
            backend.control().filter(|_| self.connection == Self::of(self.backend).connection)
        {
            control.to_manager.send(&bytes);
            backend.ring();
        }
    }
}

struct Thread {
    /// The fork generation in which it was started, or 0.
    started_in: AtomicU32,
    is_sleeping: AtomicBool,
    has_work: AtomicBool,
}

/// [`start`], once it has been called. Going through this lets the linker leave the thread out of a
/// program that has no use for it.
static START: OnceLock<fn()> = OnceLock::new();
static FEATURES: Locked<Vec<NewListener>> = Locked::new(Vec::new());
static THREADS: [Thread; BACKEND_COUNT] = [const {
    Thread {
        started_in: AtomicU32::new(0),
        is_sleeping: AtomicBool::new(false),
        has_work: AtomicBool::new(false),
    }
}; _];
/// The fork generation in which the thread that started ours has exited. It may have been `main`.
static STARTER_EXITED_IN: AtomicU32 = AtomicU32::new(0);

/// Adds a feature, unless it is there, and starts or wakes the threads.
pub(crate) fn add(feature: NewListener) {
    FEATURES.with(|features| {
        if !features.iter().any(|known| std::ptr::fn_addr_eq(*known, feature)) {
            features.push(feature);
        }
    });
    start();
}

/// For `init`: starts the thread that a feature asked for before there was a backend.
pub(crate) fn start_if_wanted() {
    START.get().inspect(|start| start());
}

/// Starts a thread for each backend that has joined, and wakes those that run.
pub(crate) fn start() {
    static STARTER_EXIT: ExitHook = ExitHook::new(note_starter_exit);
    START.get_or_init(|| start);
    for backend in (0..BACKEND_COUNT).filter(|backend| has_joined(*backend)) {
        if THREADS[backend].started_in.swap(fork::generation(), Relaxed) == fork::generation() {
            wake(backend);
        } else if thread::spawn(THREAD_NAME, move || listen(backend)) {
            STARTER_EXIT.arm(1);
            announce_thread(backend);
        }
    }
}

/// Starts the threads again if this is a forked child that has none yet.
#[cfg(feature = "tracing")]
#[inline]
pub(crate) fn resume_after_fork() {
    let is_stale = |it: &Thread| ![0, fork::generation()].contains(&it.started_in.load(Relaxed));
    let system = crate::states::SYSTEM;
    if is_stale(&THREADS[system]) && !BACKENDS[system].is_sandboxed() {
        start();
    }
}

extern "C" fn note_starter_exit(_: *mut c_void) {
    STARTER_EXITED_IN.store(fork::generation(), Relaxed);
    (0..BACKEND_COUNT).for_each(wake);
}

fn announce_thread(backend: usize) {
    BACKENDS[backend].control().inspect(|control| control.header.has_thread.store(1, Relaxed));
}

/// The futex is read-only here, so this repeats until the thread is known to have seen the flag.
fn wake(backend: usize) {
    let (thread, Some(page)) = (&THREADS[backend], PAGES[backend].get()) else { return };
    // SeqCst pairs with the store and the swap in `listen`, so one side sees the other.
    thread.has_work.store(true, SeqCst);
    let is_awake = || {
        !thread.is_sleeping.load(SeqCst)
            || !thread.has_work.load(SeqCst)
            || futex::wake_all(&page.head.wakeups) > 0
    };
    retry(ORPHANED_PERIOD, || is_awake().then_some(()));
}

fn listen(backend: usize) {
    let (thread, Some(page)) = (&THREADS[backend], PAGES[backend].get()) else { return };
    let (mut listeners, mut connection, mut seen_changes) = (Vec::new(), None, None);
    loop {
        let wakeups = page.head.wakeups.load(Relaxed);
        // The messages come first, so that the instructions that they refer to are read after them.
        let (mail_outbox, messages) = (Outbox::of(backend), take_messages(backend));
        let Some((changes, is_recorded, outbox)) =
            refresh_for_listener(backend, || Outbox::of(backend))
        else {
            return;
        };
        announce_thread(backend);
        if connection.replace(outbox.connection) != Some(outbox.connection) {
            listeners.clear();
        }
        let features = FEATURES.with(|features| features[listeners.len()..].to_vec());
        let has_changed = seen_changes.replace(changes) != Some(changes) || !features.is_empty();
        listeners.extend(features.into_iter().map(|new| new(outbox)));
        for listener in listeners.iter_mut().filter(|_| has_changed) {
            listener.recordings_changed();
        }
        listeners.iter_mut().for_each(|listener| listener.tick(is_recorded));
        for message in messages.iter().filter(|_| mail_outbox.connection == outbox.connection) {
            listeners.iter_mut().for_each(|listener| listener.hear(message));
            if let ToProvider::Apply { serial } | ToProvider::Flush { serial } = *message {
                outbox.send(&ToManager::Confirm { serial, failed: false });
            }
        }

        let limit = match others_after_main(backend) {
            Some(0) => return,
            Some(_) => ORPHANED_PERIOD,
            None if is_recorded => RECORDED_PERIOD,
            None => IDLE_PERIOD,
        };
        // SeqCst pairs with the store and the loads in `wake`.
        thread.is_sleeping.store(true, SeqCst);
        if !thread.has_work.swap(false, SeqCst) && mail_outbox.connection == outbox.connection {
            futex::wait(&page.head.wakeups, wakeups, limit);
        }
        thread.is_sleeping.store(false, SeqCst);
    }
}

fn take_messages(backend: usize) -> Vec<ToProvider> {
    let mut messages = Vec::new();
    // A buffer that replaces this one must not be marked as read. The allocator may be traced and an
    // event cannot pass the gate twice, so the space for a message is taken outside it.
    while let Some(length) = BACKENDS[backend].control().and_then(|it| it.to_provider.next_length())
    {
        let (mut bytes, pass) = (Vec::with_capacity(length), gate::enter());
        if let Some(control) = BACKENDS[backend].control() {
            control.to_provider.receive(&mut bytes);
        }
        drop(pass);
        messages.extend(ToProvider::decode(&bytes));
    }
    messages
}

/// If `main` has called `pthread_exit`: how many of the program's threads are left. The process ends
/// only when ours have too.
fn others_after_main(backend: usize) -> Option<i64> {
    let may_ask =
        STARTER_EXITED_IN.load(Relaxed) == fork::generation() && !BACKENDS[backend].is_sandboxed();
    let mut space = may_ask.then(|| vec![0; super::settings::STATUS_BYTES])?;
    let status = read_small_file(c"/proc/self/status", &mut space);
    status.windows(8).any(|text| text == b"State:\tZ").then_some(())?;
    Some((numbers_after(status, "Threads:").next()? - 1 - i64::from(thread::own_count())).max(0))
}
