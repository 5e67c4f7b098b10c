//! Carrying on in the background, safe from a logout, once start-up has succeeded.

use crate::{inherited, os};
use rustix::process::{self, WaitOptions};
use rustix::stdio;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;

/// The two sides of [`fork`].
pub enum Side {
    /// The original process. The status is 0 if the new process became ready, and else its exit status.
    Foreground { status: u8 },
    /// The new process, in a session of its own. It still has the standard descriptors, for errors.
    Background(WaitingParent),
}

/// The foreground process, which waits until it is released or the background process exits.
pub struct WaitingParent(PipeWriter);

/// Splits the process, which must have one thread, in two.
pub fn fork() -> io::Result<Side> {
    inherited::stop_ignoring_children();
    let (mut ready, parent) = io::pipe()?;
    let Some(child) = os::fork_alone(parent.as_fd())? else {
        process::setsid()?;
        return Ok(Side::Background(WaitingParent(parent)));
    };
    drop(parent);
    if ready.read(&mut [0])? == 1 {
        return Ok(Side::Foreground { status: 0 });
    }
    let status = process::waitpid(Some(child), WaitOptions::empty())?
        .and_then(|(_, status)| status.exit_status());
    Ok(Side::Foreground { status: status.unwrap_or(1) as u8 })
}

impl WaitingParent {
    /// Lets go of the standard descriptors, and lets the foreground process exit.
    pub fn release(mut self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        stdio::dup2_stdin(&null)?;
        stdio::dup2_stdout(&null)?;
        stdio::dup2_stderr(&null)?;
        self.0.write_all(&[1])
    }
}
