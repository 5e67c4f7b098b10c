//! `trace snapshot` and `trace stop`, which act on a recording that another process owns.

use super::state_file;
use crate::destination::{Destination, Output};
use crate::error::Error;
use crate::outcome::{Outcome, Written, was_joined};
use crate::pidfd::Pidfd;
use fxtrace_format::compression::Compression;
use fxtrace_format::file;
use fxtrace_manager::protocol::{FailureKind, State, Summary};
use fxtrace_manager::{BufferingMode, Connected, Recording};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a recording's owner gets to give its file its name, or to find a new manager.
const OWNER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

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
                let file = streamed_file(&status, &output)?;
                let flushed = file.take(recording.flush().wait()?.output_bytes);
                (copy(flushed, &status, &output)?, Vec::new())
            }
            _ => {
                let completion = recording.snapshot(&output, output.compress, Vec::new()).wait()?;
                (completion.output_bytes, completion.late)
            }
        };
        // The profiler's notes come with its first flush, which may have been this one.
        let is_joined =
            was_joined(&status) || recording.status().wait().is_ok_and(|it| was_joined(&it));
        Ok(Saved { written: keep(output, destination, bytes, is_joined)?, late })
    })
}

/// Ends the recording called `name`. With a `destination`, the trace goes there instead.
pub fn stop(name: &str, destination: Option<&Destination>) -> Result<Reply<Outcome>, Error> {
    let reply = with_recording(name, |recording, status| {
        let planned = Path::new(&status.config.destination);
        let is_planned =
            |it: &&Destination| it.regular_file().is_some_and(|it| file::is_same(it, planned));
        match destination.filter(|it| !is_planned(it)) {
            Some(destination) => stop_to(&recording, &status, destination),
            None if !status.buffer_kept => stop_in_place(&recording, name),
            // The owner has gone, and its output with it.
            None if planned.is_absolute() => {
                stop_to(&recording, &status, &Destination::File(planned.into()))
            }
            None => Err(Error::NeedsOutput(status.config.destination)),
        }
    });
    let is_settled = match &reply {
        // After a stop that came too late for its `destination`, another must still find the outcome.
        Ok(Reply::AlreadyEnded(_)) => destination.is_none(),
        Ok(Reply::Done(_)) | Err(Error::OwnerLost { .. }) => true,
        Err(_) => false,
    };
    if is_settled {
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
        // Only the owner knows whether an empty trace has replaced an earlier file.
        let written = match was_joined(&summary) && !summary.buffer_kept {
            true => Written::Bytes { count: summary.written_bytes, destination },
            false => Written::Files(Vec::new()),
        };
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
            let file = streamed_file(status, &output)?;
            let summary = recording.terminate().wait()?;
            copy(file, status, &output)?;
            summary
        }
        _ => recording.terminate_to(&output, output.compress).wait()?,
    };
    if !status.buffer_kept {
        await_background_owner(&summary);
    }
    let written = match summary.buffer_kept {
        true => Written::Files(Vec::new()),
        false => keep(output, destination, summary.written_bytes, was_joined(&summary))?,
    };
    Ok(Outcome::new(Ok(summary), written))
}

/// Runs `act` on the live recording called `name`, or else finds out how that recording ended.
fn with_recording<T>(
    name: &str,
    act: impl FnOnce(Recording, Summary) -> Result<T, Error>,
) -> Result<Reply<T>, Error> {
    let found = find_patiently(name).map_err(Error::from);
    match found.and_then(|(recording, status)| act(recording, status)) {
        Err(Error::Manager(error)) if is_not_live(&error) => {
            earlier_outcome(name).map(|outcome| Reply::AlreadyEnded(Box::new(outcome)))
        }
        result => result.map(Reply::Done),
    }
}

/// Waits for a recording whose owner is moving it to a new manager.
fn find_patiently(name: &str) -> Result<(Recording, Summary), fxtrace_manager::Error> {
    let started = Instant::now();
    let owner = unfinished_owner(name).and_then(Pidfd::open);
    loop {
        let found = find(name);
        let is_absent = found
            .as_ref()
            .map_or_else(is_not_live, |(_, status)| status.state == State::Configured);
        let may_appear =
            |owner: &Pidfd| started.elapsed() < OWNER_TIMEOUT && !owner.ends_within(RETRY);
        if !is_absent || !owner.as_ref().is_some_and(may_appear) {
            return found;
        }
    }
}

fn unfinished_owner(name: &str) -> Option<u32> {
    state_file::read(name).filter(|state| state.outcome.is_none()).map(|state| state.owner_pid)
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
    unfinished_owner(name).into_iter().for_each(await_exit);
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
        owner.ends_within(OWNER_TIMEOUT);
    }
}

/// The file that a streaming recording writes, if that can simply be copied to `output`.
fn streamed_file(status: &Summary, output: &Output) -> Result<File, Error> {
    let path = Path::new(&status.config.destination);
    let file = if status.config.rotate_bytes.is_some() || !path.is_absolute() || !path.is_file() {
        Err("keeps nothing else to save; start one with --buffering-mode circular".to_owned())
    } else if Compression::of_name(path) != output.compress {
        Err("both names must have the same compression: .gz, .zst or none".to_owned())
    } else if output.path().is_some_and(|copy| file::is_same(copy, path)) {
        Err("that is the same file".to_owned())
    } else {
        // Until a program joins, `path` may still be an earlier file.
        let opened = file::open_unfinished(path).map_or_else(|| File::open(path), Ok);
        opened.map_err(|error| format!("that file cannot be read: {error}"))
    };
    file.map_err(|obstacle| cannot_copy(status, obstacle))
}

fn copy(mut streamed: impl Read, status: &Summary, output: &Output) -> Result<u64, Error> {
    io::copy(&mut streamed, &mut output.file()?).map_err(|error| {
        cannot_copy(status, format!("that file is whole, but its copy failed: {error}"))
    })
}

fn cannot_copy(status: &Summary, obstacle: String) -> Error {
    Error::CannotCopy { destination: status.config.destination.clone(), obstacle }
}

fn keep(
    output: Output,
    destination: &Destination,
    count: u64,
    is_joined: bool,
) -> Result<Written, Error> {
    if let Some(earlier) = output.path().filter(|_| !is_joined && output.would_replace()) {
        return Ok(Written::Spared(earlier.to_owned()));
    }
    Ok(match output.keep_finished()? {
        Some(path) => Written::Files(vec![path]),
        None => Written::Bytes { count, destination: destination.to_string() },
    })
}
