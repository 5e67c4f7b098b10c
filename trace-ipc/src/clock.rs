//! The clocks that events are stamped with.
//!
//! A trace's clock is `CLOCK_BOOTTIME` outside any time namespace, which is also what perf events use.
#![allow(unsafe_code)]

/// The time-stamp counter, or [`boottime_ns`] on a CPU without one.
#[inline(always)]
pub fn tsc() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    boottime_ns()
}

/// `CLOCK_BOOTTIME` as this process sees it. A time namespace shifts it: see `trace_time_ns`.
#[inline(never)]
#[cfg_attr(target_arch = "x86_64", cold)]
pub fn boottime_ns() -> u64 {
    read(libc::CLOCK_BOOTTIME)
}

/// The CPU time of all the process's threads.
pub fn process_cpu_ns() -> u64 {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec. Unlike rustix, libc needs no set-up on first use,
    // which matters in a signal handler.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The time on a trace's clock.
#[cfg(feature = "procfs")]
pub fn trace_time_ns() -> u64 {
    static OFFSET: std::sync::LazyLock<i64> =
        std::sync::LazyLock::new(|| crate::procfs::own_time_offsets().boottime_ns);
    boottime_ns().saturating_sub_signed(*OFFSET)
}
