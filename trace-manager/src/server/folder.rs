//! A manager's hold on its runtime folder: the lock and the two sockets.

use crate::os;
use fxtrace_ipc::runtime_dir::{RuntimeDir, RuntimeDirError};
use rustix::process::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tokio::io::{Interest, unix::AsyncFd};

pub(super) const BACKLOG: i32 = 4096;

/// Why a manager cannot run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ServerError {
    #[error("cannot use the runtime folder {}: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: RuntimeDirError },
    #[error("a manager is already running in {}", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("a system manager must run as root")]
    NotRoot,
    #[error("there is no group called '{0}'")]
    UnknownGroup(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct HeldFolder {
    folder: RuntimeDir,
    providers: Socket,
    consumers: Socket,
    /// The inodes of the sockets' files. While a socket is open its inode is not given out again.
    inodes: [Option<u64>; 2],
    /// Keeps other managers out of the folder, and systemd-tmpfiles too.
    lock: File,
}

impl HeldFolder {
    /// Creates the folder if it is missing, and listens in it.
    pub fn take(
        folder: &RuntimeDir,
        is_system: bool,
        earlier: Option<&Self>,
    ) -> Result<Self, ServerError> {
        let unusable = |cause| ServerError::Folder { folder: folder.path().to_owned(), cause };
        folder.create().map_err(unusable)?;
        let metadata = fs::metadata(folder.path())?;
        if metadata.uid() != geteuid().as_raw() {
            return Err(unusable(RuntimeDirError::OtherOwner(metadata.uid())));
        }
        // If only the sockets were deleted, this manager still has the folder's lock.
        let held = earlier
            .map(|it| &it.lock)
            .filter(|it| it.metadata().is_ok_and(|it| it.ino() == metadata.ino()));
        let lock = held.map_or_else(|| File::open(folder.path()), File::try_clone)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(ServerError::AlreadyRunning(folder.path().to_owned()));
            }
            result => result.map_err(io::Error::from)?,
        }
        if is_system {
            fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
            // Like /tmp: every user may add a page, and remove only their own.
            fs::set_permissions(folder.pages(), Permissions::from_mode(0o1777))?;
        }
        let mode = if is_system { 0o666 } else { 0o600 };
        let providers = listen(folder.provider_socket(), Type::SEQPACKET, mode)?;
        let consumers = listen(&folder.consumer_socket(), Type::STREAM, mode)?;
        Ok(Self {
            folder: folder.clone(),
            providers,
            consumers,
            inodes: socket_inodes(folder),
            lock,
        })
    }

    /// Whether the folder, or something that the manager needs in it, has been deleted or replaced.
    pub fn is_lost(&self) -> bool {
        socket_inodes(&self.folder) != self.inodes || !self.folder.pages().exists()
    }

    /// The providers' listener and the consumers', on the current tokio runtime.
    pub fn listeners(&self) -> io::Result<[AsyncFd<OwnedFd>; 2]> {
        let watch = |socket: &Socket| os::watch(socket.try_clone()?.into(), Interest::READABLE);
        Ok([watch(&self.providers)?, watch(&self.consumers)?])
    }

    pub fn remove_sockets(&self) {
        if socket_inodes(&self.folder) == self.inodes {
            let _ = fs::remove_file(self.folder.provider_socket());
            let _ = fs::remove_file(self.folder.consumer_socket());
        }
    }
}

fn socket_inodes(folder: &RuntimeDir) -> [Option<u64>; 2] {
    [folder.provider_socket(), &folder.consumer_socket()]
        .map(|path| Some(fs::metadata(path).ok()?.ino()))
}

fn listen(path: &Path, kind: Type, mode: u32) -> io::Result<Socket> {
    // The folder's lock says that whoever left this is dead.
    let _ = fs::remove_file(path);
    let socket = Socket::new(Domain::UNIX, kind.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}
