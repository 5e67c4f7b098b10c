//! Why a session, or a part of it, failed.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// Why a session, or a part of it, failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Manager(#[from] fxtrace_manager::Error),
    #[error(transparent)]
    Server(#[from] fxtrace_manager::server::ServerError),
    #[error(transparent)]
    Profiler(#[from] fxtrace_profiler::Error),
    #[error("cannot write to {destination}: {cause}")]
    Output { destination: String, cause: io::Error },
    #[error("cannot run {}: {cause}", program.display())]
    Command { program: OsString, cause: io::Error },
    #[error("--on-file names {0}, and there is no such program")]
    NoFileCommand(String),
    #[error("the --on-file command failed on {} ({cause}); the file is kept", path.display())]
    FileCommand { path: PathBuf, cause: io::Error },
    #[error("--on-file needs the trace in a regular file")]
    FileCommandNeedsFile,
    #[error("there is no process with pid {0}")]
    NoProcess(u32),
    #[error(
        "stalls are found in waiting stacks, so --trigger stall needs --sample, without --no-sched"
    )]
    StallsNeedWaits,
    #[error("rotation and triggers write numbered files, so the output must be a regular file")]
    NeedsFile,
    #[error("a recording in the background has no standard output")]
    NoStandardOutput,
    #[error("interrupted before the output had taken all of the trace")]
    Interrupted,
    #[error("there is no recording called '{0}'; trace list shows the live ones")]
    NoRecording(String),
    #[error(
        "the process behind '{name}' was killed or is stuck; it was recording to {destination} \
         from {}, and a buffer's file has .partial added", folder.display()
    )]
    OwnerLost { name: String, destination: String, folder: PathBuf },
    #[error("the manager has gone away, and the recording cannot resume: {0}")]
    CannotResume(Box<Self>),
    #[error("the buffer could not be written to {0}; name a file for it with --output")]
    NeedsOutput(String),
    #[error("the recording streams to {destination}, and {obstacle}")]
    CannotCopy { destination: String, obstacle: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}
