//! Clocks, and the system calls that have no safe wrapper.
#![allow(unsafe_code)]

use crate::procfs;
use fxtrace_format::record::Thread;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use rustix::time::{ClockId, clock_gettime};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

pub const SECOND_NS: u64 = 1_000_000_000;

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// The trace's clock.
pub fn now_ns() -> u64 {
    read_clock(ClockId::Boottime)
}

/// A moment on the trace's clock, as file systems would stamp it.
pub fn wall_clock_ns(time_ns: u64) -> i128 {
    i128::from(time_ns) + i128::from(read_clock(ClockId::Realtime)) - i128::from(now_ns())
}

pub fn file_time_ns((seconds, nanoseconds): (i64, i64)) -> i128 {
    i128::from(seconds) * i128::from(SECOND_NS) + i128::from(nanoseconds)
}

pub fn this_thread() -> Thread {
    Thread { pid: std::process::id().into(), tid: rustix::thread::gettid().as_raw_pid() as u64 }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Has the scheduler run this thread soon after it wakes, as far as that is allowed.
pub fn run_ahead_of_others() {
    const NICENESS: i32 = -10;
    /// From Linux 6.12 on, any thread may ask for short turns, which then come sooner.
    const TURN_NS: u64 = 100_000;
    let this_thread = Some(rustix::thread::gettid());
    let _ = rustix::process::setpriority_process(this_thread, NICENESS);
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(this_thread).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: TURN_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, which has its stated size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Opens an event on one thread, or on all with -1, and on one CPU, or on all with -1.
pub fn open_event(mut attributes: perf_event_attr, tid: i32, cpu: i32) -> io::Result<File> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid for their stated size, and hold no pointers.
    let fd = checked(unsafe {
        perf_event_open_sys::perf_event_open(&mut attributes, tid, cpu, -1, flags)
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Sends `event`'s records to the ring of the event `ring`.
pub fn redirect_event(event: &File, ring: RawFd) -> io::Result<()> {
    // SAFETY: this request takes an integer and touches no memory.
    checked(unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), ring) }).map(drop)
}

/// Runs `work` on a thread whose descriptor table is its own, and holds only the standard streams
/// and `kept`. `work` must use no other descriptor of the process, and let none of its own out.
pub fn with_private_descriptors(kept: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.cast_unsigned()).chain([u32::MAX]).collect();
    kept.sort_unstable();
    let mut first = 3;
    for fd in kept {
        if fd > first {
            // SAFETY: the table is unshared first, so other threads keep their descriptors, and
            // this thread goes on to use only those that are kept.
            let result = unsafe {
                libc::syscall(libc::SYS_close_range, first, fd - 1, libc::CLOSE_RANGE_UNSHARE)
            };
            checked(result as libc::c_int)?;
        }
        first = first.max(fd.saturating_add(1));
    }
    work();
    Ok(())
}

/// The vDSO's image, which is the same in every 64-bit process.
pub fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = procfs::executable_mappings(&maps).find(|code| code.path == b"[vdso]")?.range;
    let start = std::ptr::with_exposed_provenance(range.start as usize);
    // SAFETY: the kernel keeps this range mapped, readable and unchanged while the process lives.
    Some(unsafe { std::slice::from_raw_parts(start, (range.end - range.start) as usize) })
}
