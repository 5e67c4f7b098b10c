//! The profiler's own threads, and their memory.
#![allow(unsafe_code)]

use crate::error::Error;
use fxtrace_format::record::Thread;
use std::thread::JoinHandle;

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(work).map_err(Error::system("start a thread"))
}

pub fn this_thread() -> Thread {
    Thread { pid: std::process::id().into(), tid: rustix::thread::gettid().as_raw_pid() as u64 }
}

/// Gives back the memory of tables that have been dropped, which glibc would keep for good.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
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
