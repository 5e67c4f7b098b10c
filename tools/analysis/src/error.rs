//! Why a job could not be done. Damage inside a trace is no error: see [`crate::Scan`].

use std::io;
use std::path::Path;

/// The result of a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job could not be done.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("cannot read {name}")]
    Read { name: String, source: io::Error },
    #[error("cannot write {name}")]
    Write { name: String, source: io::Error },
    #[error("cannot use a temporary file; TMPDIR names the folder for those")]
    Temporary(#[source] io::Error),
    #[error("{name} is empty")]
    Empty { name: String },
    #[error("{name} is not an FXT trace: {hint}")]
    NotFxt { name: String, hint: &'static str },
    #[error("{name} is a stream, and this needs to read it twice; save it to a file first")]
    ReadOnce { name: String },
    /// The request does not fit the trace.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn writing(path: &Path, source: io::Error) -> Self {
        Self::Write { name: path.display().to_string(), source }
    }
}
