//! The folder that holds a manager's sockets. Providers and `trace` pick it by the same rule.

use arrayvec::ArrayString;
use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;
use std::fmt::Write;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The longest path of a Unix socket.
const MAX_SOCKET_PATH: usize = 107;

/// The folder of the system's manager.
pub const SYSTEM_FOLDER: &str = "/run/fxtrace";

/// A user's own folder is this, followed by the uid.
pub const USER_FOLDER_PREFIX: &str = "/tmp/fxtrace-";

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
    /// Kept, because a provider may need them where it must not allocate.
    provider_socket: PathBuf,
    pages: PathBuf,
}

/// Whether a manager, or a folder, of this user may be given our events.
pub fn is_trusted(uid: u32) -> bool {
    uid == geteuid().as_raw() || uid == 0
}

/// The abstract socket that [`Terms::address`](crate::instructions::Terms::address) names.
pub fn abstract_socket(address: u64) -> io::Result<SocketAddrUnix> {
    let mut name = ArrayString::<32>::new();
    let _ = write!(name, "fxtrace-{address}");
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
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
            Some(path) => vec![Self::new(path.to_owned(), Kind::Named)],
            // Unlike /run/user and /dev/shm, /tmp is there before a login and is kept after a logout.
            None => vec![
                Self::new(SYSTEM_FOLDER.into(), Kind::System),
                Self::new(format!("{USER_FOLDER_PREFIX}{}", geteuid().as_raw()).into(), Kind::User),
            ],
        }
    }

    fn new(path: PathBuf, kind: Kind) -> Self {
        Self { provider_socket: path.join("provider.sock"), pages: path.join("pages"), path, kind }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where providers connect.
    pub fn provider_socket(&self) -> &Path {
        &self.provider_socket
    }

    /// The folder inside that holds providers' [pages](crate::page).
    pub fn pages(&self) -> &Path {
        &self.pages
    }

    /// Where consumers connect.
    pub fn consumer_socket(&self) -> PathBuf {
        self.path.join("consumer.sock")
    }

    /// Makes the folder, for this user alone, if it is missing, and checks it.
    pub fn create(&self) -> Result<(), RuntimeDirError> {
        let create = |path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        create(&self.path).or_else(|error| if self.path.exists() { Ok(()) } else { Err(error) })?;
        self.check()?;
        Ok(create(&self.pages)?)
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
