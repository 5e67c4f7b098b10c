//! CPU accounting, privilege and signals.
#![allow(unsafe_code)]

use std::io::{Error, Result};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Whether the benchmark runs as root.
pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|it| it.uid() == 0)
}

/// The CPU time of the calling thread.
pub fn thread_cpu() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock")
}

/// The CPU time of every thread that a live process has had, in the kernel and outside it.
pub fn process_cpu(pid: u32) -> Result<Duration> {
    let mut clock = 0;
    // SAFETY: the pointer is to a live local.
    match unsafe { libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) } {
        0 => read_clock(clock),
        error => Err(Error::from_raw_os_error(error)),
    }
}

fn read_clock(clock: libc::clockid_t) -> Result<Duration> {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a live local.
    check(unsafe { libc::clock_gettime(clock, &mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Reaps a child. Gives its status, and the CPU time and peak bytes of it and the children it reaped.
pub(crate) fn reap(pid: u32) -> Result<(ExitStatus, Duration, u64)> {
    let (mut status, mut usage) = (0, libc::rusage::default());
    // SAFETY: the pointers are to live locals.
    check(unsafe { libc::wait4(pid.cast_signed(), &mut status, 0, &mut usage) })?;
    let duration = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let cpu = duration(usage.ru_utime) + duration(usage.ru_stime);
    Ok((ExitStatus::from_raw(status), cpu, usage.ru_maxrss as u64 * 1024))
}

pub(crate) fn terminate(pid: u32) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid.cast_signed(), libc::SIGTERM) };
}

fn check(returned: i32) -> Result<()> {
    if returned < 0 { Err(Error::last_os_error()) } else { Ok(()) }
}
