//! One recording from a user's point of view: its files, the command that it launches, its triggers, and
//! the signals that end it. This is `trace record` and `trace start` without the printing.

mod command;
mod destination;
mod running;
mod signals;
mod starting;
mod support;
mod triggers;

pub use destination::{Destination, NewOutput};

use crate::protocol::{Cause, Config, Summary};
use crate::{Client, Connected, Error};
use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

/// What to record, and where to.
pub struct Plan {
    /// What the manager is asked for.
    pub config: Config,
    /// Where the trace goes. Rotated files and triggered snapshots get this name with a number.
    pub destination: Destination,
    /// The command to launch and record. If empty, programs that are already running are recorded.
    pub command: Vec<OsString>,
    /// How long to record.
    pub duration: Option<Duration>,
    /// Whether the command is left alone when the recording's time is up.
    pub keep_running: bool,
    /// How many numbered files to keep.
    pub keep: Option<usize>,
    /// How long to record after a trigger before saving.
    pub after: Duration,
    /// Whether the first trigger ends the recording.
    pub stops_on_trigger: bool,
    /// Whether nobody is at a terminal: the command gets no input or output, and is not waited for.
    pub is_background: bool,
    /// Starts something, such as a profiler, that adds its own FXT to the recording.
    pub feeder: Option<StartFeeder>,
}

/// Is given the feed's socket, on the thread that then launches the command.
pub type StartFeeder = Box<dyn FnOnce(UnixStream, &Client) -> Result<Box<dyn Feeder>, FeederError>>;
/// Why a [`Feeder`] could not start, when the recording is not worth making without it.
pub type FeederError = Box<dyn std::error::Error + Send + Sync>;

/// The writer of a feed.
pub trait Feeder: Send {
    /// Writes everything that it holds, for the last time if `is_final`. Returns its part of the summary.
    fn flush(&mut self, is_final: bool) -> Vec<String>;
}

/// Something that the user should hear of at once.
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Notice<'a> {
    /// The recording runs, to this destination, and so does any command.
    Started { destination: &'a str },
    /// How it stands, four times a second if [`Observer::wants_progress`].
    Progress(&'a Summary),
    /// A trigger's snapshot is in this file.
    Saved { path: &'a std::path::Path, causes: &'a [Cause] },
    /// A trigger's snapshot could not be saved.
    NotSaved(&'a SessionError),
    /// Providers will drop events instead of waiting.
    LostWaiting,
    /// The command has been interrupted, and has not exited at once.
    AwaitingCommand,
    /// The recording is over, and the command is still running.
    EndedEarly(Result<&'a Summary, &'a SessionError>),
}

/// Hears of a session's progress.
pub trait Observer {
    /// Whether to ask the manager for [`Notice::Progress`].
    fn wants_progress(&self) -> bool;
    /// Takes a notice.
    fn notice(&mut self, notice: Notice);
}

/// What became of the launched command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandEnd {
    /// It ended by itself or by the user's signal.
    Exited(ExitStatus),
    /// The recording's time was up, so it was sent SIGTERM or was left running.
    Dismissed,
}

/// How a session ended.
pub struct Outcome {
    /// The manager's last word, unless the manager or the user left first.
    pub summary: Result<Summary, SessionError>,
    /// `None` if there was no command.
    pub command: Option<CommandEnd>,
    /// The pids and names of the launched processes that are still running.
    pub survivors: Vec<(u32, String)>,
    /// The trace files that are there now, oldest first.
    pub files: Vec<PathBuf>,
}

/// Why a session, or a part of it, failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SessionError {
    #[error(transparent)]
    Feeder(FeederError),
    #[error(transparent)]
    Manager(#[from] Error),
    #[error("cannot write to {destination}: {cause}")]
    Output { destination: String, cause: io::Error },
    #[error("cannot run {}: {cause}", program.display())]
    Command { program: OsString, cause: io::Error },
    #[error("there is no process with pid {0}")]
    NoProcess(u32),
    #[error("rotation and triggers write numbered files, so the output must be a regular file")]
    NeedsFile,
    #[error("interrupted before the output had taken all of the trace")]
    Interrupted,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Records according to `plan`. An error means that nothing was recorded and no earlier file was touched.
///
/// For a command it takes over this process's SIGINT, SIGTERM and children.
pub fn run(
    plan: Plan,
    connect: impl FnOnce() -> Result<Connected, Error>,
    observer: &mut dyn Observer,
) -> Result<Outcome, SessionError> {
    plan.config.check().map_err(Error::from)?;
    let prepared = starting::Prepared::new(plan, connect)?;
    crate::server::runtime()?.block_on(async {
        let (session, outputs) = prepared.start(observer).await?;
        Ok(session.run(outputs).await)
    })
}
