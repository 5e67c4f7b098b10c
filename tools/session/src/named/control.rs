//! `trace snapshot` and `trace stop`, which act on a recording that another process owns.

use super::state_file;
use crate::destination::{Destination, Output};
use crate::error::Error;
use crate::outcome::{Outcome, Written};
use crate::pidfd::Pidfd;
use fxtrace_manager::protocol::{FailureKind, Summary};
use fxtrace_manager::{BufferingMode, Connected, Recording};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

/// How long a recording's owner gets to give its file its name.
const OWNER_EXIT: Duration = Duration::from_secs(10);

/// The answer to a request about a named recording.
pub enum Reply<T> {
    /// The recording was live, and this is the result.
    Done(T),
    /// The recording had ended earlier, in this way.
    AlreadyEnded(Box<Outcome>),
}

/// A snapshot that has been written.
pub struct Saved {
    /// Where the snapshot is.
    pub written: Written,
    /// The programs and data sources that did not answer in time.
    pub late: Vec<String>,
}

/// Saves what the recording called `name` holds, and lets it go on.
pub fn snapshot(name: &str, destination: &Destination) -> Result<Reply<Saved>, Error> {
    with_recording(name, |recording, status| {
        let output = destination.open()?;
        let (bytes, late) = match status.config.mode {
            BufferingMode::Streaming => {
                let mut flushed =
                    streamed_file(&status, &output)?.take(recording.flush().wait()?.output_bytes);
                (io::copy(&mut flushed, &mut output.file()?)?, Vec::new())
            }
            _ => {
                let completion = recording.snapshot(&output, output.compress, Vec::new()).wait()?;
                (completion.output_bytes, completion.late)
            }
        };
        Ok(Saved { written: keep(output, destination, bytes)?, late })
    })
}

/// Ends the recording called `name`. With a `destination`, the trace goes there instead.
pub fn stop(name: &str, destination: Option<&Destination>) -> Result<Reply<Outcome>, Error> {
    let reply = with_recording(name, |recording, status| match destination {
        Some(destination) => stop_to(&recording, &status, destination),
        None => stop_in_place(&recording, name),
    });
    // After a stop that came too late for its `destination`, another must still find the outcome.
    if matches!(reply, Ok(Reply::Done(_)) | Err(Error::OwnerLost { .. }))
        || (reply.is_ok() && destination.is_none())
    {
        state_file::remove(name);
    }
    reply
}

fn stop_in_place(recording: &Recording, name: &str) -> Result<Outcome, Error> {
    let summary = recording.terminate().wait()?;
    await_background_owner(&summary);
    // Another user's recording, or another program's, has no state file.
    let state = state_file::read(name).filter(|state| state.owner_pid == summary.owner_pid);
    Ok(state.and_then(|state| state.outcome).unwrap_or_else(|| {
        let later = if summary.rotations > 0 { " and the files numbered after it" } else { "" };
        let destination = format!("{}{later}", summary.config.destination);
        let written = Written::Bytes { count: summary.written_bytes, destination };
        Outcome::new(Ok(summary), written)
    }))
}

fn stop_to(
    recording: &Recording,
    status: &Summary,
    destination: &Destination,
) -> Result<Outcome, Error> {
    let output = destination.open()?;
    let summary = match status.config.mode {
        BufferingMode::Streaming => {
            let mut file = streamed_file(status, &output)?;
            let summary = recording.terminate().wait()?;
            io::copy(&mut file, &mut output.file()?)?;
            summary
        }
        _ => recording.terminate_to(&output, output.compress).wait()?,
    };
    await_background_owner(&summary);
    let written = keep(output, destination, summary.written_bytes)?;
    Ok(Outcome::new(Ok(summary), written))
}

/// Runs `act` on the live recording called `name`, or else finds out how that recording ended.
fn with_recording<T>(
    name: &str,
    act: impl FnOnce(Recording, Summary) -> Result<T, Error>,
) -> Result<Reply<T>, Error> {
    match find(name).map_err(Error::from).and_then(|(recording, status)| act(recording, status)) {
        Err(Error::Manager(error)) if is_not_live(&error) => {
            earlier_outcome(name).map(|outcome| Reply::AlreadyEnded(Box::new(outcome)))
        }
        result => result.map(Reply::Done),
    }
}

/// A recording that has no name, as in `trace record`, goes by its owner's pid.
fn find(name: &str) -> Result<(Recording, Summary), fxtrace_manager::Error> {
    let client = Connected::to_running()?.client;
    let named = client.named(name);
    match (named.status().wait(), name.trim().parse::<u32>()) {
        (Err(error), Ok(pid)) if is_not_live(&error) => {
            let owned = client.list().wait()?.recordings.into_iter().find(|it| it.owner_pid == pid);
            owned.map(|status| (client.numbered(status.recording), status)).ok_or(error)
        }
        (status, _) => Ok((named, status?)),
    }
}

fn is_not_live(error: &fxtrace_manager::Error) -> bool {
    matches!(error, fxtrace_manager::Error::NoManager)
        || error.kind() == Some(FailureKind::NotFound)
}

fn earlier_outcome(name: &str) -> Result<Outcome, Error> {
    if let Some(unfinished) = state_file::read(name).filter(|state| state.outcome.is_none()) {
        await_exit(unfinished.owner_pid);
    }
    let state = state_file::read(name).ok_or_else(|| Error::NoRecording(name.to_owned()))?;
    let (name, destination, folder) = (name.to_owned(), state.destination, state.folder);
    state.outcome.ok_or(Error::OwnerLost { name, destination, folder })
}

/// An owner in the foreground stays until its command has exited.
fn await_background_owner(summary: &Summary) {
    if summary.config.name.is_some() {
        await_exit(summary.owner_pid);
    }
}

fn await_exit(owner_pid: u32) {
    if let Some(owner) = Pidfd::open(owner_pid) {
        owner.ends_within(OWNER_EXIT);
    }
}

/// The file that a streaming recording writes, if that can simply be copied to `output`.
fn streamed_file(status: &Summary, output: &Output) -> Result<File, Error> {
    let path = Path::new(&status.config.destination);
    let file = if status.config.rotate_bytes.is_some() || !path.is_absolute() || !path.is_file() {
        Err("keeps nothing else to save; start one with --buffering-mode circular".to_owned())
    } else if fxtrace_format::file::is_gzip_name(path) != output.compress {
        Err("both names must end in .gz, or neither".to_owned())
    } else if output.path().and_then(|it| it.canonicalize().ok()) == path.canonicalize().ok() {
        Err("that is the same file".to_owned())
    } else {
        File::open(path).map_err(|error| format!("that file cannot be read: {error}"))
    };
    let destination = status.config.destination.clone();
    file.map_err(|obstacle| Error::CannotCopy { destination, obstacle })
}

fn keep(mut output: Output, destination: &Destination, count: u64) -> Result<Written, Error> {
    Ok(match output.keep()? {
        Some(path) => Written::Files(vec![path]),
        None => Written::Bytes { count, destination: destination.to_string() },
    })
}
