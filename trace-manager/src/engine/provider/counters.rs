//! The data source `process`, which every provider has: CPU use and memory, as counters.
//!
//! The manager reads them from the kernel, so the program needs no thread for it.

use crate::os;
use fxtrace_format::conventions::process_source::*;
use fxtrace_format::record::{Argument, Value};
use fxtrace_forwarder::{Drained, Names, OwnTrack};
use fxtrace_ipc::procfs;
use std::time::{Duration, Instant};

const DEFAULT_PERIOD_MS: u64 = 100;

/// One recording's instance of the source.
pub(crate) struct ProcessCounters {
    pub recording: u32,
    pub due: Instant,
    track: OwnTrack,
    period: Duration,
    /// When the CPU time was last read, and what it was.
    previous: Option<(Instant, Duration)>,
}

impl ProcessCounters {
    pub fn new(recording: u32, config: &str) -> Self {
        let config: serde_json::Value = serde_json::from_str(config).unwrap_or_default();
        let period_ms =
            config["period_ms"].as_u64().unwrap_or(DEFAULT_PERIOD_MS).clamp(1, u32::MAX.into());
        let (track, period) = (OwnTrack::new(NAME, recording), Duration::from_millis(period_ms));
        Self { recording, due: Instant::now(), track, period, previous: None }
    }

    pub fn sample(
        &mut self,
        pid: u32,
        names: &Names,
        time_ns: u64,
        mut deliver: impl FnMut(Drained),
    ) {
        let now = Instant::now();
        self.due = now + self.period;
        let Some(used) = os::process_cpu_time(pid) else { return };
        if let Some((then, used_then)) =
            self.previous.replace((now, used)).filter(|(then, _)| *then < now)
        {
            let percent = 100.0 * used.saturating_sub(used_then).div_duration_f64(now - then);
            self.track.count(
                names,
                time_ns,
                CPU,
                &[Argument::new(PERCENT, Value::Double(percent))],
                &mut deliver,
            );
        }
        if let Some(procfs::Memory { resident, anonymous }) = procfs::memory(pid) {
            let values = [(RESIDENT, resident), (ANONYMOUS, anonymous)]
                .map(|(name, bytes)| Argument::new(name, Value::U64(bytes)));
            self.track.count(names, time_ns, MEMORY, &values, deliver);
        }
    }
}
