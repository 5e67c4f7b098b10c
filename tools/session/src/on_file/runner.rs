//! The process that runs the command.
//!
//! It is no child of the session's, and has no terminal. So the command is not recorded or profiled,
//! Ctrl-C does not cut an upload short, and the queue is worked off even if the session is killed.

use super::command::FileCommand;
use super::messages::{Job, SUCCEEDED};
use crate::error::Error;
use crate::observer::{Notice, Observer};
use crate::{inherited, os};
use fxtrace_format::file;
use rustix::process::{self, WaitOptions};
use rustix::stdio;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

/// Starts the runner, which tells its own copy of `observer` of failures. The calling process must have
/// one thread, and no file of the recording open.
pub fn start(command: &FileCommand, observer: &mut dyn Observer) -> io::Result<UnixStream> {
    inherited::stop_ignoring_children();
    let (ours, theirs) = UnixStream::pair()?;
    if let Some(child) = os::fork_alone(theirs.as_fd())? {
        let status = process::waitpid(Some(child), WaitOptions::empty())?;
        return match status.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(ours),
            _ => Err(io::Error::other("cannot start a process for --on-file")),
        };
    }
    drop(ours);
    let result = detach(command, &theirs)
        .and_then(|is_runner| if is_runner { serve(command, theirs, observer) } else { Ok(()) });
    std::process::exit(result.is_err().into())
}

/// Forks again, and returns whether this is the new process, which the caller's exit will orphan.
fn detach(command: &FileCommand, socket: &UnixStream) -> io::Result<bool> {
    process::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    if command.log.is_some() {
        stdio::dup2_stderr(&null)?;
    }
    Ok(os::fork_alone(socket.as_fd())?.is_none())
}

fn serve(
    command: &FileCommand,
    mut socket: UnixStream,
    observer: &mut dyn Observer,
) -> io::Result<()> {
    // Reading on a thread of its own keeps the socket empty, so the session never waits for a command.
    let ((finished, queue), requests) = (mpsc::channel(), BufReader::new(socket.try_clone()?));
    std::thread::Builder::new().spawn(move || {
        let mut jobs = Job::read_all(requests).peekable();
        while let Some(Job { path, is_growing }) = jobs.next() {
            if is_growing {
                jobs.peek();
            }
            let _ = finished.send(path);
        }
    })?;
    for path in queue {
        // The manager holds a file's lock until it has written all of it, even after the session's end.
        let unlocked = file::open_unfinished(&path).map_or(Ok(()), |file| file.lock_shared());
        let result = unlocked.and_then(|()| command.run(&path));
        let answer = if result.is_ok() { SUCCEEDED } else { 0 };
        if let Err(cause) = result {
            observer.notice(Notice::NotSaved(&Error::FileCommand { path, cause }));
        }
        // The session may have gone.
        let _ = socket.write_all(&[answer]);
    }
    Ok(())
}
