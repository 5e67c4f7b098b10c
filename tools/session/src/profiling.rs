//! Runs the profiler as a recording's feed.

use crate::error::Error;
use fxtrace_format::categories::CategoryFilter;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_manager::Recording;
use fxtrace_profiler::{Options, Profiler, SELF_CATEGORY};
use std::time::Duration;

/// A hung provider must not hold up the profiler.
const MAPS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Profiling {
    profiler: Option<Profiler>,
    /// The profiler's lines for the summary.
    notes: Vec<String>,
}

impl Profiling {
    /// Starts the profiler. It follows a command only if this same thread launches that afterwards.
    /// A denial is no error, since the spans are still worth recording: see [`Self::denial`].
    pub async fn start(
        mut options: Options,
        categories: &str,
        recording: &Recording,
    ) -> Result<Self, Error> {
        let filter = categories.parse::<CategoryFilter>();
        options.trace_self =
            filter.is_ok_and(|filter| filter.matches(b"trace", SELF_CATEGORY.as_bytes()));
        let client = recording.client().clone();
        options.open_maps =
            Some(std::sync::Arc::new(move |pid| client.maps(pid).wait_for(MAPS_TIMEOUT)?.ok()));
        let feed = recording.open_feed().await?;
        // Signals must reach the session's own thread, which relies on their order.
        let _blocked = BlockedSignals::all();
        match Profiler::start(options, feed) {
            Ok(profiler) => Ok(Self { profiler: Some(profiler), notes: Vec::new() }),
            Err(error) if error.is_denial() => {
                let note = format!("no CPU stacks or thread states: {error}");
                Ok(Self { profiler: None, notes: vec![note] })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Why the profiler did not start.
    pub fn denial(&self) -> Option<&str> {
        self.notes.first().filter(|_| self.profiler.is_none()).map(String::as_str)
    }

    /// Writes what the profiler holds, and stops it if `is_final`. Returns its lines for the summary.
    pub fn flush(&mut self, is_final: bool) -> Vec<String> {
        let summary = match is_final {
            true => self.profiler.take().map(Profiler::stop),
            false => self.profiler.as_ref().inspect(|it| it.flush()).map(Profiler::summary),
        };
        if let Some(summary) = summary {
            self.notes = summary.to_string().lines().map(str::to_owned).collect();
        }
        self.notes.clone()
    }
}
