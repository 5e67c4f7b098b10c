//! Records the calling program, with no daemon and no socket file.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use fxtrace_manager::{Config, in_process};
//!
//! let recording = in_process::record(Config::default()).wait()?;
//! fxtrace::instant!("app", "hello");
//!
//! let mut names = Vec::new();
//! recording.into_trace()?.for_each_event(|event| names.push(event.name.into_owned()))?;
//! assert_eq!(names, ["hello"]);
//! # Ok(()) }
//! ```
//!
//! This is the manager that `trace` runs, on threads of this process, with a buffer of its own. It
//! works with or without `fxtrace::init`, and beside the system's manager. A forked child has none.

use crate::engine::Settings;
use crate::server::{self, Access, Front};
use crate::{Client, Config, Error, Pending, Recording};
use fxtrace::attach_in_process;
use fxtrace_ipc::process::BlockedSignals;
use socket2::{Domain, Socket, Type};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use tokio::sync::mpsc;

/// Starts a recording of this process.
pub fn record(config: Config) -> Pending<Recording> {
    client().map_or_else(|error| Pending::ready(Err(error)), |client| client.record(config))
}

/// A connection to the in-process manager, which the first call starts. Requests may be made at once.
pub fn client() -> Result<Client, Error> {
    static MANAGER: OnceLock<Result<(u32, mpsc::UnboundedSender<OwnedFd>), Error>> =
        OnceLock::new();
    let (pid, manager) = MANAGER
        .get_or_init(|| Ok((std::process::id(), start()?)))
        .as_ref()
        .map_err(Error::clone)?;
    let (ours, theirs) = UnixStream::pair()?;
    if *pid != std::process::id() || manager.send(theirs.into()).is_err() {
        return Err(Error::NoManager);
    }
    Client::over(ours).map(|(client, _)| client)
}

fn start() -> io::Result<mpsc::UnboundedSender<OwnedFd>> {
    let (provider, sdk) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
    let settings =
        Settings { expected_providers: 1, terms: server::new_terms()?, ..Settings::default() };
    let (front, _) = Front::start(settings, Access::InProcess)?;
    let (manager, mut consumers) = mpsc::unbounded_channel();
    let serve = async move {
        front.add_provider(provider.into());
        while let Some(consumer) = consumers.recv().await {
            front.add_consumer(consumer);
        }
    };
    let _blocked = BlockedSignals::all();
    std::thread::Builder::new()
        .name("fxtrace-manager".into())
        .spawn(|| server::runtime().map(|runtime| runtime.block_on(serve)))?;
    attach_in_process(sdk.into());
    Ok(manager)
}
