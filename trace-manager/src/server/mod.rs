//! The manager's sockets, on tokio. All state is the engine's, which runs on a thread of its own.

mod admission;
mod consumer;
mod provider;
mod socket;

pub(crate) use admission::Access;

use crate::engine::{ConnectionId, Engine, Inbox, Input, Settings};
use crate::os;
use admission::Admission;
use fxtrace_ipc::beacon::Beacon;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_ipc::runtime_dir::{RuntimeDir, RuntimeDirError};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const BACKLOG: i32 = 4096;
/// How long to leave connections waiting when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long the last replies get to reach their consumers.
const PARTING: Duration = Duration::from_millis(10);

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

/// How a manager runs.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Serve every user, each seeing only their own programs.
    pub system: bool,
    /// On a system manager, the group whose members see every user's programs, as root does.
    pub group: Option<String>,
    /// Leave after this long without consumers.
    pub idle_exit: Option<Duration>,
}

/// A manager that is listening.
pub struct Server {
    folder: RuntimeDir,
    providers: Socket,
    consumers: Socket,
    access: Access,
    settings: Settings,
    /// Keeps other managers out of the folder, and systemd-tmpfiles too.
    _lock: File,
}

impl Server {
    /// Takes the runtime folder, listens in it, and wakes the programs that wait there.
    pub fn bind(options: &Options) -> Result<Self, ServerError> {
        if options.system && !geteuid().is_root() {
            return Err(ServerError::NotRoot);
        }
        let group = options
            .group
            .as_ref()
            .map(|name| os::group_id(name).ok_or_else(|| ServerError::UnknownGroup(name.clone())));
        let access = if options.system {
            Access::EveryUser { group: group.transpose()? }
        } else {
            Access::SameUser
        };
        let mut folders = RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref());
        let folder = folders.swap_remove(if options.system { 0 } else { folders.len() - 1 });
        let unusable = |cause| ServerError::Folder { folder: folder.path().to_owned(), cause };
        folder.create().map_err(unusable)?;
        let owner = fs::metadata(folder.path())?.uid();
        if owner != geteuid().as_raw() {
            return Err(unusable(RuntimeDirError::OtherOwner(owner)));
        }
        let lock = File::open(folder.path())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(ServerError::AlreadyRunning(folder.path().to_owned()));
            }
            result => result.map_err(io::Error::from)?,
        }
        let beacon = Beacon::open(&folder).map_err(unusable)?;
        if options.system {
            fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
            fs::set_permissions(folder.path().join("beacon"), Permissions::from_mode(0o644))?;
        }
        // Each provider takes two descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

        let mode = if options.system { 0o666 } else { 0o600 };
        let providers = listen(&folder.provider_socket(), Type::SEQPACKET, mode)?;
        let consumers = listen(&folder.consumer_socket(), Type::STREAM, mode)?;
        let settings = Settings {
            is_system: options.system,
            expected_providers: beacon.announce()?,
            idle_exit: options.idle_exit,
        };
        Ok(Self { folder, providers, consumers, access, settings, _lock: lock })
    }

    /// The runtime folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Serves until SIGINT, SIGTERM or idleness, and finishes the recordings that are left.
    pub fn run(self) -> io::Result<()> {
        let result = runtime()?.block_on(async {
            let (mut interrupt, mut terminate) =
                (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let (front, mut engine_done) = Front::start(self.settings, self.access)?;
            let providers = os::watch(self.providers.into(), Interest::READABLE)?;
            let consumers = os::watch(self.consumers.into(), Interest::READABLE)?;
            loop {
                tokio::select! {
                    socket = accept(&providers) => front.add_provider(socket),
                    socket = accept(&consumers) => front.add_consumer(socket),
                    _ = interrupt.recv() => front.inbox.send(Input::Shutdown),
                    _ = terminate.recv() => front.inbox.send(Input::Shutdown),
                    _ = &mut engine_done => break,
                }
            }
            tokio::time::sleep(PARTING).await;
            Ok(())
        });
        let _ = fs::remove_file(self.folder.provider_socket());
        let _ = fs::remove_file(self.folder.consumer_socket());
        result
    }
}

pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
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

async fn accept(listener: &AsyncFd<OwnedFd>) -> OwnedFd {
    loop {
        match listener.async_io(Interest::READABLE, |it| SockRef::from(it).accept()).await {
            Ok((socket, _)) => return socket.into(),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

/// Turns connections into inputs for an engine. Its methods need a tokio runtime.
pub(crate) struct Front {
    inbox: Inbox,
    providers: Admission,
    consumers: Admission,
    next_id: AtomicU64,
}

impl Front {
    /// Starts an engine. The receiver completes when that has ended.
    pub fn start(settings: Settings, access: Access) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let ((engine, inbox), (done, engine_done)) = (Engine::new(settings)?, oneshot::channel());
        // Sinks inherit this, which turns SIGPIPE and SIGXFSZ into errors.
        let _blocked = BlockedSignals::all();
        std::thread::Builder::new().name("fxtrace-engine".into()).spawn(move || {
            engine.run();
            let _ = done.send(());
        })?;
        let (providers, consumers) =
            (Admission::new(access, "providers", 8192), Admission::new(access, "consumers", 256));
        Ok((Self { inbox, providers, consumers, next_id: AtomicU64::new(0) }, engine_done))
    }

    pub fn add_provider(&self, socket: OwnedFd) {
        let admitted = self.providers.admit(&socket);
        tokio::spawn(provider::serve(self.connection_id(), socket, admitted, self.inbox.clone()));
    }

    pub fn add_consumer(&self, socket: OwnedFd) {
        let admitted = self.consumers.admit(&socket);
        tokio::spawn(consumer::serve(self.connection_id(), socket, admitted, self.inbox.clone()));
    }

    fn connection_id(&self) -> ConnectionId {
        self.next_id.fetch_add(1, Relaxed)
    }
}
