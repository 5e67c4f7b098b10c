//! The clock that stamps events: the CPU's time-stamp counter where the kernel trusts it.

use fxtrace_ipc::clock::{Clock, boottime_ns, tsc};
use fxtrace_ipc::process::read_small_file;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const KERNEL_CLOCK: &CStr = c"/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Set before any category is turned on, and never changed.
static USES_TSC: AtomicBool = AtomicBool::new(false);

/// Picks the process's clock, once.
pub(crate) fn choose(may_use_tsc: bool) -> Clock {
    static CHOSEN: OnceLock<Clock> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        let kernel_uses_tsc = || read_small_file(KERNEL_CLOCK, &mut [0; 8]) == b"tsc\n";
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
