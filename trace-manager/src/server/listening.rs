//! A manager that listens in a runtime folder.

use super::admission::Access;
use super::folder::{BACKLOG, HeldFolder, ServerError};
use super::front::{Front, new_terms, runtime};
use super::lost_pages;
use crate::engine::{Input, Settings};
use crate::os;
use fxtrace_ipc::runtime_dir::{self, RuntimeDir};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, Type};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::signal::unix::{SignalKind, signal};

/// How long to leave connections waiting when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long the last replies get to reach their consumers.
const PARTING: Duration = Duration::from_millis(10);
/// How often the manager checks that its folder is still there.
const FOLDER_CHECK: Duration = Duration::from_millis(500);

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
    held: HeldFolder,
    keyed_providers: Socket,
    access: Access,
    settings: Settings,
}

impl Server {
    /// Takes the runtime folder, and listens in it.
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
        // A user's manager also takes the user's pages in the folder of a system manager that is down.
        let mut folders = RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref());
        if options.system {
            folders.truncate(1)
        } else {
            folders.reverse()
        }
        let folder = folders[0].clone();
        let held = HeldFolder::take(&folder, options.system, None)?;
        // Each provider takes three descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

        let (terms, keyed_providers) =
            (new_terms()?, Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?);
        rustix::net::bind(&keyed_providers, &runtime_dir::abstract_socket(terms.address)?)
            .map_err(io::Error::from)?;
        keyed_providers.listen(BACKLOG)?;
        let settings = Settings {
            is_system: options.system,
            expected_providers: 0,
            idle_exit: options.idle_exit,
            folders,
            terms,
        };
        Ok(Self { folder, held, keyed_providers, access, settings })
    }

    /// The runtime folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Serves until SIGINT, SIGTERM or idleness, and finishes the recordings that are left.
    pub fn run(mut self) -> io::Result<()> {
        let (is_system, is_on_demand) =
            (self.settings.is_system, self.settings.idle_exit.is_some());
        let result = runtime()?.block_on(async {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let (front, mut engine_done) = Front::start(self.settings, self.access)?;
            let [mut providers, mut consumers] = self.held.listeners()?;
            let keyed_providers = os::watch(self.keyed_providers.into(), Interest::READABLE)?;
            lost_pages::search(&self.folder, is_system);
            let mut folder_check = tokio::time::interval(FOLDER_CHECK);
            loop {
                tokio::select! {
                    socket = accept(&providers) => front.add_provider(socket),
                    socket = accept(&keyed_providers) => front.add_keyed_provider(socket),
                    socket = accept(&consumers) => front.add_consumer(socket),
                    _ = interrupt.recv() => front.inbox().send(Input::Shutdown),
                    _ = terminate.recv() => front.inbox().send(Input::Shutdown),
                    _ = &mut engine_done => break,
                    _ = folder_check.tick() => {
                        if !self.held.is_lost() {
                            continue;
                        } else if is_on_demand && !front.has_consumers() {
                            front.inbox().send(Input::Shutdown);
                        } else if let Ok(held) = HeldFolder::take(&self.folder, is_system, Some(&self.held)) {
                            [providers, consumers] = held.listeners()?;
                            self.held = held;
                        }
                    }
                }
            }
            tokio::time::sleep(PARTING).await;
            Ok(())
        });
        self.held.remove_sockets();
        result
    }
}

async fn accept(listener: &AsyncFd<OwnedFd>) -> OwnedFd {
    loop {
        match listener.async_io(Interest::READABLE, |it| SockRef::from(it).accept()).await {
            Ok((socket, _)) => return socket.into(),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}
