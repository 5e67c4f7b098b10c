//! Stops threads for a moment with ptrace.
//!
//! A thread is attached only from its interrupt to its stop, so a debugger can attach at other times.
//! Nothing here takes a stop's notice from the kernel. The kernel then still knows the signal that the
//! stop intercepted, and if this process is killed, it delivers that signal and lets the thread run.

use super::os::{self, Alarm, Request};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use std::io;
use std::time::Duration;

/// Only this thread's tracees, and not the children of the process's other threads.
const OWN_TRACEES: i32 = libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
const RETRY_AFTER: Duration = Duration::from_micros(200);

/// Belongs to the thread that made it. When that thread ends, the kernel lets go of every tracee.
pub struct Tracer {
    /// The pids and tids of the threads that have been interrupted and have yet to stop.
    pending: Vec<(u32, u32)>,
    /// A tracee that was killed is no longer pending, but its parent learns of that only through us.
    may_have_tracees: bool,
    alarm: Alarm,
}

/// A stopped thread, which goes on when this is dropped.
pub struct Stopped {
    pub pid: u32,
    pub tid: u32,
    signal: i32,
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = os::ptrace(self.tid, Request::Detach(self.signal));
    }
}

impl Tracer {
    pub fn new() -> io::Result<Self> {
        Ok(Self { pending: Vec::new(), may_have_tracees: false, alarm: Alarm::new()? })
    }

    pub fn pending(&self) -> &[(u32, u32)] {
        &self.pending
    }

    /// Has a thread stop before it next runs its own code.
    pub fn interrupt(&mut self, pid: u32, tid: u32) -> io::Result<()> {
        os::ptrace(tid, Request::Seize)?;
        let interrupted = os::ptrace(tid, Request::Interrupt);
        self.may_have_tracees = true;
        self.pending.push((pid, tid));
        interrupted
    }

    /// The next thread that stops before `deadline_ns`. Returns at once if no thread is to stop. Until
    /// `spin_until_ns` it does not sleep, since its own wake-up would add to the length of the stop.
    pub fn next_stop(&mut self, spin_until_ns: u64, deadline_ns: u64) -> Option<Stopped> {
        while self.may_have_tracees {
            let (now_ns, flags) = (trace_time_ns(), OWN_TRACEES | libc::WNOWAIT);
            let outcome = match now_ns < spin_until_ns || now_ns >= deadline_ns {
                true => os::wait(None, flags | libc::WNOHANG),
                false => self.alarm.limit(deadline_ns - now_ns, || os::wait(None, flags)),
            };
            match outcome {
                Ok(Some(change)) if change.code == libc::CLD_TRAPPED => {
                    if let Some(stopped) = self.take_if_stopped(change.id) {
                        return Some(stopped);
                    }
                }
                Ok(Some(change)) if self.hand_over_exit(change.id) => continue,
                // Until our own child is reaped, its exit hides the other tracees' stops.
                Ok(Some(_)) => match self.any_stopped() {
                    None => std::thread::sleep(RETRY_AFTER),
                    stopped => return stopped,
                },
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                    self.may_have_tracees = false;
                    self.pending.clear();
                }
                Ok(None) | Err(_) => {}
            }
            if now_ns >= deadline_ns {
                // Another `wait` in this process may have taken the notice of a stop.
                return self.any_stopped();
            }
        }
        None
    }

    /// Forgets a thread that has exited.
    pub fn forget(&mut self, tid: u32) {
        self.pending.retain(|(_, pending)| *pending != tid);
    }

    fn any_stopped(&mut self) -> Option<Stopped> {
        self.pending.clone().into_iter().find_map(|(_, tid)| self.take_if_stopped(tid))
    }

    fn take_if_stopped(&mut self, tid: u32) -> Option<Stopped> {
        let signal = os::intercepted_signal(tid).ok()?;
        // A thread that calls `exec` takes over its process's id.
        let place = self.pending.iter().position(|(_, pending)| *pending == tid);
        let place = place.or_else(|| self.pending.iter().position(|(pid, _)| *pid == tid));
        let pid = place.map_or(tid, |place| self.pending.swap_remove(place).0);
        Some(Stopped { pid, tid, signal })
    }

    /// Lets a tracee's parent see its exit. False if this process is the parent, and so wants the status.
    fn hand_over_exit(&mut self, tid: u32) -> bool {
        self.forget(tid);
        let is_own_child = procfs::status_number(tid, "Tgid") == Some(tid)
            && procfs::parent(tid) == Some(std::process::id());
        !is_own_child && os::wait(Some(tid), OWN_TRACEES | libc::WNOHANG).is_ok()
    }
}
