//! The folder that holds a manager's sockets. Providers and `trace` pick it by the same rule.

use rustix::process::geteuid;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The longest path of a Unix socket.
const MAX_SOCKET_PATH: usize = 107;

/// Why a runtime folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum RuntimeDirError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a folder")]
    NotAFolder,
    #[error("it belongs to another user (uid {0})")]
    OtherOwner(u32),
    #[error("other users have access to it; run chmod 700 on it")]
    NotPrivate,
    #[error("its path is too long for a Unix socket")]
    TooLong,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Named,
    System,
    User,
}

/// A folder in which a manager may be found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeDir {
    path: PathBuf,
    kind: Kind,
}

/// Whether a manager, or a folder, of this user may be given our events.
pub fn is_trusted(uid: u32) -> bool {
    uid == geteuid().as_raw() || uid == 0
}

impl RuntimeDir {
    /// The environment variable that names the folder.
    pub const VARIABLE: &'static str = "FXTRACE_RUNTIME_DIR";

    /// That variable, made absolute.
    pub fn named_by_environment() -> Option<PathBuf> {
        std::path::absolute(crate::process::trusted_variable(Self::VARIABLE)?).ok()
    }

    /// Where to look for a manager, in order. The last is where this user may start one.
    pub fn candidates(named: Option<&Path>) -> Vec<Self> {
        match named {
            Some(path) => vec![Self { path: path.to_owned(), kind: Kind::Named }],
            // Unlike /run/user and /dev/shm, /tmp is there before a login and is kept after a logout.
            None => vec![
                Self { path: "/run/fxtrace".into(), kind: Kind::System },
                Self {
                    path: format!("/tmp/fxtrace-{}", geteuid().as_raw()).into(),
                    kind: Kind::User,
                },
            ],
        }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where providers connect.
    pub fn provider_socket(&self) -> PathBuf {
        self.path.join("provider.sock")
    }

    /// Where consumers connect.
    pub fn consumer_socket(&self) -> PathBuf {
        self.path.join("consumer.sock")
    }

    /// Makes the folder, for this user alone, if it is missing, and checks it.
    pub fn create(&self) -> Result<(), RuntimeDirError> {
        if !self.path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        }
        self.check()
    }

    /// Checks that no other user could have put a manager here.
    pub fn check(&self) -> Result<(), RuntimeDirError> {
        // Anyone can plant a link, or a folder, in /tmp.
        let (metadata, forbidden) = match self.kind {
            Kind::User => (fs::symlink_metadata(&self.path)?, 0o077),
            Kind::Named | Kind::System => (fs::metadata(&self.path)?, 0o002),
        };
        let has_right_owner = match self.kind {
            Kind::Named => is_trusted(metadata.uid()),
            Kind::System => metadata.uid() == 0,
            Kind::User => metadata.uid() == geteuid().as_raw(),
        };
        if !metadata.is_dir() {
            Err(RuntimeDirError::NotAFolder)
        } else if !has_right_owner {
            Err(RuntimeDirError::OtherOwner(metadata.uid()))
        } else if metadata.mode() & forbidden != 0 {
            Err(RuntimeDirError::NotPrivate)
        } else if self.provider_socket().as_os_str().len() > MAX_SOCKET_PATH {
            Err(RuntimeDirError::TooLong)
        } else {
            Ok(())
        }
    }
}
