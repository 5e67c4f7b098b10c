//! Tells a signal to our whole process group from a signal to us alone.
//!
//! A terminal signals the group, so the command has such a signal already and must not get it twice.
//! The kernel does not say which kind a signal was. So a helper process in our group blocks every
//! signal: what is pending there went to the group.

use crate::inherited::bit;
use crate::os;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A helper that has been stopped must not hold us up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct GroupSignals {
    pub helper: Pid,
    socket: UnixStream,
    /// The signals that the helper has reported and nobody has asked about.
    unclaimed: u64,
}

impl GroupSignals {
    pub fn new() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Ok(Self { helper: os::fork_signal_reporter(theirs.as_fd())?, socket, unclaimed: 0 })
    }

    /// Whether the group has been sent `signal` since the last such question.
    pub fn take(&mut self, signal: Signal) -> bool {
        let sent = self.unclaimed | self.ask().unwrap_or(0);
        self.unclaimed = sent & !bit(signal.as_raw());
        sent != self.unclaimed
    }

    /// Forgets the signals so far, which a command that starts now has missed.
    pub fn clear(&mut self) {
        let _ = self.ask();
        self.unclaimed = 0;
    }

    fn ask(&mut self) -> io::Result<u64> {
        let mut answer = [0; 8];
        self.socket.write_all(&[0])?;
        // A late answer would be taken for that of the next question.
        self.socket
            .read_exact(&mut answer)
            .inspect_err(|_| _ = self.socket.shutdown(std::net::Shutdown::Both))?;
        Ok(u64::from_ne_bytes(answer))
    }
}

impl Drop for GroupSignals {
    fn drop(&mut self) {
        // The helper would exit by itself, but in a container nobody might reap it.
        if process::waitpid(Some(self.helper), WaitOptions::NOHANG)
            .is_ok_and(|ended| ended.is_none())
        {
            let _ = process::kill_process(self.helper, Signal::KILL);
            let _ = process::waitpid(Some(self.helper), WaitOptions::empty());
        }
    }
}
