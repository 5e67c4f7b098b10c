//! Converts other clocks' times to the trace's clock.

use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs::own_time_offsets;
use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;

pub const SECOND_NS: u64 = 1_000_000_000;

/// Converts a file's time, in seconds and nanoseconds. A time before the boot becomes 0.
pub fn from_file_time(time: (i64, i64)) -> u64 {
    from_age(read(ClockId::Realtime) - nanoseconds(time))
}

/// Converts a time on `CLOCK_MONOTONIC`, as a process outside any time namespace reads it.
pub fn from_monotonic(time_ns: i128) -> u64 {
    static OWN_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| own_time_offsets().monotonic_ns);
    from_age(read(ClockId::Monotonic) - i128::from(*OWN_OFFSET_NS) - time_ns)
}

fn from_age(age_ns: i128) -> u64 {
    (i128::from(trace_time_ns()) - age_ns).clamp(0, u64::MAX.into()) as u64
}

fn read(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    nanoseconds((time.tv_sec, time.tv_nsec))
}

fn nanoseconds((seconds, nanoseconds): (i64, i64)) -> i128 {
    i128::from(seconds) * i128::from(SECOND_NS) + i128::from(nanoseconds)
}
