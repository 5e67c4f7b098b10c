//! The clocks that events are stamped with.
//!
//! A trace's clock is `CLOCK_BOOTTIME` outside any time namespace, which is also what perf events use.
#![allow(unsafe_code)]

use crate::fields::byte_field;
use std::sync::LazyLock;

/// What a provider's timestamps count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// `CLOCK_BOOTTIME` nanoseconds.
    Boottime,
    /// The CPU's time-stamp counter.
    Tsc,
}

byte_field!(Clock: [Clock::Boottime, Clock::Tsc]);

/// The time-stamp counter, or [`boottime_ns`] on a CPU without one.
#[inline(always)]
pub fn tsc() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    boottime_ns()
}

/// `CLOCK_BOOTTIME` as this process sees it. A time namespace shifts it: see [`trace_time_ns`].
#[inline(never)]
#[cfg_attr(target_arch = "x86_64", cold)]
pub fn boottime_ns() -> u64 {
    read(libc::CLOCK_BOOTTIME)
}

/// Nanoseconds that are only good to a few milliseconds, and quick to read. They are not a trace's.
#[inline(always)]
pub fn coarse_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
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
pub fn trace_time_ns() -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(own_boottime_offset_ns);
    boottime_ns().saturating_sub_signed(*OFFSET_NS)
}

/// How far this process's time namespace puts `CLOCK_BOOTTIME` ahead. It allocates nothing.
pub fn own_boottime_offset_ns() -> i64 {
    let mut text = [0; 128];
    let text = crate::process::read_small_file(c"/proc/self/timens_offsets", &mut text);
    namespace_offset_ns(text, "boottime").unwrap_or(0)
}

/// The offset of `clock` in the text of a `timens_offsets` file.
pub(crate) fn namespace_offset_ns(text: &[u8], clock: &str) -> Option<i64> {
    let mut numbers = crate::process::numbers_after(text, clock);
    numbers.next()?.checked_mul(1_000_000_000)?.checked_add(numbers.next()?)
}
