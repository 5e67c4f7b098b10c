//! What a program implements to offer a data source.

use super::stop_token::StopToken;
use crate::write::Track;
use fxtrace_ipc::hello::MAX_NAME_BYTES;
use std::sync::Arc;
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
    pub(super) name: String,
    pub(super) when_full: Option<WhenFull>,
    pub(super) set_up: Arc<dyn Fn(Setup) -> Box<dyn Instance> + Send + Sync>,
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
}
