//! Why a request failed.

use crate::protocol::{Failure, FailureKind};
use fxtrace_ipc::runtime_dir::RuntimeDirError;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why a request failed.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// The manager said no, and [`Failure::kind`] says why.
    #[error(transparent)]
    Refused(#[from] Failure),
    #[error("the manager has gone away")]
    Disconnected,
    #[error("no manager is running")]
    NoManager,
    #[error("the manager (pid {0}) does not answer; is it stopped?")]
    Unresponsive(u32),
    #[error("cannot start a manager: {0}")]
    CannotStart(String),
    #[error("cannot use the runtime folder {}: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: Arc<RuntimeDirError> },
    #[error("the manager in {} belongs to another user (uid {uid})", folder.display())]
    ForeignManager { folder: PathBuf, uid: u32 },
    #[error(transparent)]
    Io(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl Error {
    /// The kind of the manager's refusal, if that is what this is.
    pub fn kind(&self) -> Option<FailureKind> {
        match self {
            Self::Refused(failure) => Some(failure.kind),
            _ => None,
        }
    }
}
