//! The built-in source `process`: CPU use and memory, as counters.
#![allow(
    unsafe_code,
    reason = "the macros name a linker section, which is linted only in this crate"
)]

use super::{DataSource, Instance, Setup, StopToken, WhenFull};
use crate::track::Track;
use std::time::{Duration, Instant};

const DEFAULT_PERIOD_MS: u64 = 100;

pub(super) fn source() -> DataSource {
    let source = DataSource::new("process", |setup: Setup| ProcessCounters {
        period: Duration::from_millis(
            number_after(setup.config.as_bytes(), "\"period_ms\"")
                .unwrap_or(DEFAULT_PERIOD_MS)
                .max(1),
        ),
        track: setup.track,
        previous: None,
    });
    // It runs on the link thread, which must never wait.
    source.when_full(WhenFull::Drop)
}

struct ProcessCounters {
    track: Track,
    period: Duration,
    /// When the CPU time was last read, and what it was.
    previous: Option<(Instant, Duration)>,
}

impl Instance for ProcessCounters {
    fn start(&mut self) {
        self.record_memory();
    }

    fn tick(&mut self) -> Option<Duration> {
        let used = Duration::from_nanos(fxtrace_ipc::clock::process_cpu_ns());
        if let Some((then, used_then)) = self.previous.replace((Instant::now(), used)) {
            let percent = 100.0 * used.saturating_sub(used_then).div_duration_f64(then.elapsed());
            crate::counter!(on: self.track, "fxtrace", "cpu", "percent" => percent);
            self.record_memory();
        }
        Some(self.period)
    }

    fn stop(&mut self, done: StopToken) {
        self.tick();
        done.finish();
    }
}

impl ProcessCounters {
    fn record_memory(&self) {
        let status = std::fs::read("/proc/self/status").unwrap_or_default();
        let bytes = |key| number_after(&status, key).map(|kibibytes| kibibytes << 10);
        if let (Some(resident), Some(anonymous)) = (bytes("\nVmRSS"), bytes("\nRssAnon")) {
            crate::counter!(on: self.track, "fxtrace", "memory", "resident" => resident, "anonymous" => anonymous);
        }
    }
}

/// The integer after `key` and a colon. That is all the JSON this source needs, and the SDK stays small.
fn number_after(text: &[u8], key: &str) -> Option<u64> {
    let at = text.windows(key.len()).position(|window| window == key.as_bytes())?;
    let value = text[at + key.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
    str::from_utf8(value.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}
