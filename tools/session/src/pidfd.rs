//! Waiting for the end of a process that is not our child.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// Refers to one process, even after another has taken its pid.
pub struct Pidfd(OwnedFd);

impl Pidfd {
    /// `None` if there is no such process.
    pub fn open(pid: u32) -> Option<Self> {
        pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok().map(Self)
    }

    /// Waits at most `limit` for the process to end, and returns whether it has.
    pub fn ends_within(&self, limit: Duration) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], limit.try_into().ok().as_ref()) == Ok(1)
    }
}
