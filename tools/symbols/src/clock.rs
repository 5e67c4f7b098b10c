//! Converts other clocks' times to the trace's clock.

use fxtrace_ipc::clock::trace_time_ns;
use rustix::time::{ClockId, clock_gettime};

pub const SECOND_NS: u64 = 1_000_000_000;

/// Converts a file's time, in seconds and nanoseconds. A time before the boot becomes 0.
pub fn from_file_time(time: (i64, i64)) -> u64 {
    let age_ns = read(ClockId::Realtime) - nanoseconds(time);
    (i128::from(trace_time_ns()) - age_ns).clamp(0, u64::MAX.into()) as u64
}

fn read(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    nanoseconds((time.tv_sec, time.tv_nsec))
}

fn nanoseconds((seconds, nanoseconds): (i64, i64)) -> i128 {
    i128::from(seconds) * i128::from(SECOND_NS) + i128::from(nanoseconds)
}
