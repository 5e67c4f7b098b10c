//! Carrying on in the background, safe from a logout, once start-up has succeeded.

use crate::os;
use rustix::process::{self, Pid, PidfdFlags, WaitOptions};
use rustix::stdio;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// The two sides of [`fork`].
pub enum Side {
    /// The original process. The other has become ready, or has exited with this status.
    Foreground {
        /// The status to exit with.
        status: u8,
    },
    /// The new process, in a session of its own. It still has the standard descriptors, for errors.
    Background(Starting),
}

/// Holds up the foreground process.
pub struct Starting(PipeWriter);

/// Splits the process, which must have one thread, in two.
pub fn fork() -> io::Result<Side> {
    let (mut ready, starting) = io::pipe()?;
    let Some(child) = os::fork_alone(starting.as_fd())? else {
        process::setsid()?;
        return Ok(Side::Background(Starting(starting)));
    };
    drop(starting);
    if ready.read(&mut [0])? == 1 {
        return Ok(Side::Foreground { status: 0 });
    }
    let status = process::waitpid(Some(child), WaitOptions::empty())?
        .and_then(|(_, status)| status.exit_status());
    Ok(Side::Foreground { status: status.unwrap_or(1) as u8 })
}

impl Starting {
    /// Lets go of the standard descriptors, and lets the foreground process exit.
    pub fn ready(mut self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        stdio::dup2_stdin(&null)?;
        stdio::dup2_stdout(&null)?;
        stdio::dup2_stderr(&null)?;
        self.0.write_all(&[1])
    }
}

/// Another process, whose end can be waited for.
pub struct Watched(OwnedFd);

impl Watched {
    /// `None` if there is no such process.
    pub fn new(pid: u32) -> Option<Self> {
        process::pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty())
            .ok()
            .map(Self)
    }

    /// Whether it ends within `limit`.
    pub fn ends_within(&self, limit: Duration) -> bool {
        os::is_readable(&self.0, limit)
    }
}
