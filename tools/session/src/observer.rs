//! How a session tells the user what is happening.

use crate::error::Error;
use crate::outcome::Outcome;
use fxtrace_manager::protocol::{Cause, Summary};
use std::path::Path;

/// Something that the user should hear of at once.
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Notice<'a> {
    /// Profiling is denied, for this reason. The recording goes ahead without it.
    NotProfiling(&'a str),
    /// The recording runs, to this destination, and so does any command.
    Started { destination: &'a str },
    /// The counts so far, four times a second if [`Observer::wants_progress`].
    Progress(&'a Summary),
    /// A trigger's snapshot is in this file.
    Saved { path: &'a Path, causes: &'a [Cause] },
    /// A trigger's snapshot, or the next rotated file, could not be written.
    NotSaved(&'a Error),
    /// The manager has died, and the recording goes on with a new one, to this destination.
    Resumed { destination: &'a str },
    /// Providers will drop events instead of waiting.
    LostWaiting,
    /// The command has been interrupted, and has not exited at once. This comes at most once.
    AwaitingCommand,
    /// The recording is over, and the `--on-file` command has yet to finish this many files.
    AwaitingFiles(usize),
    /// This process is about to stop, as after Ctrl-Z.
    Suspending,
    /// The recording is over, and the command is still running.
    EndedEarly(Result<&'a Summary, &'a String>),
    /// A recording in the background is over, and its process is about to exit.
    Finished(&'a Outcome),
}

/// Hears of a session's progress.
pub trait Observer {
    /// Takes a notice.
    fn notice(&mut self, notice: Notice);

    /// Whether to ask the manager for [`Notice::Progress`].
    fn wants_progress(&self) -> bool {
        false
    }
}
