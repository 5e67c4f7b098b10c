//! The clock that stamps events: the CPU's time-stamp counter where the kernel trusts it.
#![allow(unsafe_code)]

use fxtrace_format::control::Clock;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const KERNEL_CLOCK: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Set before any category is turned on, and never changed.
static USES_TSC: AtomicBool = AtomicBool::new(false);

/// Picks the process's clock, once.
pub(crate) fn choose(may_use_tsc: bool) -> Clock {
    static CHOSEN: OnceLock<Clock> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        let kernel_uses_tsc = || std::fs::read(KERNEL_CLOCK).is_ok_and(|name| name == b"tsc\n");
        let uses_tsc = cfg!(target_arch = "x86_64") && may_use_tsc && kernel_uses_tsc();
        USES_TSC.store(uses_tsc, Relaxed);
        if uses_tsc { Clock::Tsc } else { Clock::Boottime }
    })
}

/// The time in the chosen clock's ticks.
#[inline(always)]
pub(crate) fn now() -> u64 {
    if USES_TSC.load(Relaxed) { tsc() } else { boottime_ns() }
}

/// The time-stamp counter, or [`boottime_ns`] on a CPU without one.
#[inline(always)]
pub fn tsc() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    boottime_ns()
}

/// `CLOCK_BOOTTIME`.
#[inline(never)]
#[cfg_attr(target_arch = "x86_64", cold)]
pub fn boottime_ns() -> u64 {
    read(libc::CLOCK_BOOTTIME)
}

/// The CPU time of all the process's threads.
pub(crate) fn process_cpu_ns() -> u64 {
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
