//! Makes the profiler a recording's feed.

use fxtrace_format::categories::CategoryFilter;
use fxtrace_manager::session::{Feeder, StartFeeder};
use fxtrace_profiler::{Options, Profiler, SELF_CATEGORY};
use std::time::Duration;

/// A hung provider must not hold up the profiler.
const MAPS_TIMEOUT: Duration = Duration::from_secs(1);

pub fn starter(mut options: Options, categories: &str) -> StartFeeder {
    let filter = categories.parse::<CategoryFilter>();
    options.trace_self =
        filter.is_ok_and(|filter| filter.matches(b"trace", SELF_CATEGORY.as_bytes()));
    Box::new(move |feed, client| {
        let client = client.clone();
        options.open_maps =
            Some(Box::new(move |pid| client.maps(pid).wait_for(MAPS_TIMEOUT)?.ok()));
        Ok(Box::new(match Profiler::start(options, feed) {
            Ok(profiler) => Profiling::Running(profiler),
            Err(error) if !error.is_denial() => return Err(error.into()),
            Err(error) => {
                let note = format!("no CPU stacks or thread states: {error}");
                crate::say(format_args!("{note}; recording spans only"));
                Profiling::Over(vec![note])
            }
        }))
    })
}

enum Profiling {
    Running(Profiler),
    /// With its last words.
    Over(Vec<String>),
}

impl Feeder for Profiling {
    fn flush(&mut self, is_final: bool) -> Vec<String> {
        let lines = |summary: fxtrace_profiler::Summary| {
            summary.to_string().lines().map(str::to_owned).collect()
        };
        let notes: Vec<_> = match std::mem::replace(self, Self::Over(Vec::new())) {
            Self::Running(profiler) if !is_final => {
                profiler.flush();
                let notes = lines(profiler.summary());
                *self = Self::Running(profiler);
                return notes;
            }
            Self::Running(profiler) => lines(profiler.stop()),
            Self::Over(notes) => notes,
        };
        *self = Self::Over(notes.clone());
        notes
    }
}
