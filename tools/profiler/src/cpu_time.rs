//! The CPU time that the profiled processes really used, by the scheduler's own accounts.
//!
//! It is what the samples are checked against, so it must not come from perf events: a process that
//! those have lost sight of would be missing on both sides.
#![allow(unsafe_code)]

use crate::options::Target;
use fxtrace_ipc::procfs;
use std::sync::Mutex;
use std::time::Duration;

/// The fields of `/proc/PID/stat` with the user and system time of the children that were waited for.
const REAPED_FIELDS: [usize; 2] = [16, 17];

/// Measures from the moment of [`Self::start`]. A process whose parent died first can escape it, so
/// the result is a lower bound.
pub struct CpuTime {
    target: Target,
    /// `None` until the start.
    state: Mutex<Option<State>>,
}

struct State {
    /// With [`Target::Children`], the children that are not profiled.
    earlier_children: Vec<u32>,
    at_start_ns: u64,
    highest_ns: u64,
}

impl CpuTime {
    pub fn new(target: Target) -> Self {
        Self { target, state: Mutex::new(None) }
    }

    pub fn start(&self) {
        let earlier_children = match self.target {
            Target::Children => procfs::descendants(std::process::id()),
            _ => Vec::new(),
        };
        let at_start_ns = self.total_ns(Some(&earlier_children));
        *self.state.lock().unwrap() = Some(State { earlier_children, at_start_ns, highest_ns: 0 });
    }

    /// Measures again, and returns the highest result so far. Without `with_descendants` that is cheap,
    /// and leaves out the descendants that still live. Such a measurement keeps the time of an attached
    /// process that is gone by the next full one.
    pub fn measure(&self, with_descendants: bool) -> u64 {
        let Some(state) = &mut *self.state.lock().unwrap() else { return 0 };
        let total_ns = self.total_ns(with_descendants.then_some(&state.earlier_children));
        state.highest_ns = state.highest_ns.max(total_ns.saturating_sub(state.at_start_ns));
        state.highest_ns
    }

    /// Parents are read before their children, so a child that is reaped meanwhile never counts twice.
    fn total_ns(&self, descendants_except: Option<&[u32]>) -> u64 {
        let (own_ns, roots) = match &self.target {
            Target::All => return procfs::busy_cpu_ticks().map_or(0, ticks_to_ns),
            Target::Children => (own_reaped_ns(), &[std::process::id()][..]),
            Target::Pids(pids) => (pids.iter().copied().map(process_ns).sum(), &pids[..]),
        };
        let Some(skipped) = descendants_except else { return own_ns };
        let mut seen: rustc_hash::FxHashSet<_> = skipped.iter().chain(roots).copied().collect();
        seen.insert(std::process::id());
        let descendants = roots.iter().flat_map(|root| procfs::descendants(*root));
        own_ns + descendants.filter(|pid| seen.insert(*pid)).map(process_ns).sum::<u64>()
    }
}

fn ticks_to_ns(ticks: u64) -> u64 {
    ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second())
}

/// The time of a process's threads, and of the children that it has waited for.
fn process_ns(pid: u32) -> u64 {
    let reaped = REAPED_FIELDS.into_iter().filter_map(|field| procfs::stat_field(pid, field)).sum();
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the live value that it is given. A failure leaves it zero.
    unsafe {
        if libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    ticks_to_ns(reaped) + Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as u64
}

/// The time of the children that this process has waited for. `/proc` would round it to 10 ms.
fn own_reaped_ns() -> u64 {
    // SAFETY: zero is a valid `rusage`, and the call writes only to that live value.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    (micros(usage.ru_utime) + micros(usage.ru_stime)) * 1000
}
