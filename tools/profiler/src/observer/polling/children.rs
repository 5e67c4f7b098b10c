//! Waiting for children in a process that also stops them with ptrace.

use super::os;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// A thread is stopped for well under a millisecond, unless the profiler is kept from running.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_micros(200);

/// The pid and status of the next child that has exited, stopped or continued, if any has.
///
/// Where perf events are denied, a profiler stops threads with ptrace. The kernel reports those stops
/// to every `wait` in the profiler's process, and a `wait` that takes one hides it from the profiler.
/// This leaves them alone, so a process that runs a profiler should wait for its children with it.
pub fn next_child_change() -> Option<(u32, ExitStatus)> {
    next_child_change_keeping(None)
}

/// The same, but if the child `kept` has exited, it is left unreaped and so is reported again.
pub fn next_child_change_keeping(kept: Option<u32>) -> Option<(u32, ExitStatus)> {
    const CONTINUED: i32 = 0xffff;
    const STOPPED: i32 = 0x7f;
    const DUMPED_CORE: i32 = 0x80;
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG;
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let next = os::wait(None, flags | libc::WNOWAIT).ok()??;
        if next.code == libc::CLD_TRAPPED {
            std::thread::sleep(RETRY_AFTER);
            continue;
        }
        let is_exit = matches!(next.code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED);
        let flags = match kept == Some(next.id) {
            true if is_exit => flags | libc::WNOWAIT,
            // It may have exited since.
            true => flags & !libc::WEXITED,
            false => flags,
        };
        let Ok(Some(change)) = os::wait(Some(next.id), flags) else { continue };
        let status = match change.code {
            libc::CLD_EXITED => change.status << 8,
            libc::CLD_KILLED => change.status,
            libc::CLD_DUMPED => change.status | DUMPED_CORE,
            libc::CLD_STOPPED => change.status << 8 | STOPPED,
            libc::CLD_CONTINUED => CONTINUED,
            _ => continue,
        };
        return Some((change.id, ExitStatus::from_raw(status)));
    }
    None
}
