//! Finding the manager that providers use too, and starting one if there is none.

use super::{Client, Error};
use crate::protocol::Greeting;
use fxtrace_ipc::runtime_dir::{RuntimeDir, RuntimeDirError, is_trusted};
use fxtrace_ipc::{packet, procfs};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A manager that is leaving holds its folder for a moment after it has stopped answering.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const START_RETRY: Duration = Duration::from_millis(5);
/// A manager whose folder has been deleted makes it again within this time.
const REBUILD_TIMEOUT: Duration = Duration::from_secs(3);
const REBUILD_RETRY: Duration = Duration::from_millis(50);

/// A manager that has answered.
pub struct Connected {
    /// The connection.
    pub client: Client,
    /// What the manager said of itself.
    pub greeting: Greeting,
    /// The manager's runtime folder.
    pub folder: PathBuf,
}

impl Client {
    /// Connects to the manager in `FXTRACE_RUNTIME_DIR`, else the system's, else the user's. If none is
    /// running, `trace` on the `PATH` starts a manager, which leaves when idle.
    pub fn connect() -> Result<Self, Error> {
        Connected::or_start(Command::new("trace").args(Connected::START_ARGUMENTS))
            .map(|it| it.client)
    }
}

impl Connected {
    /// The arguments with which `trace` runs a manager for [`Self::or_start`].
    pub const START_ARGUMENTS: [&str; 2] = ["manager", "--on-demand"];

    /// Connects to a running manager.
    pub fn to_running() -> Result<Self, Error> {
        let mut folders = RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref());
        let own = folders.pop().ok_or(Error::NoManager)?;
        // Like providers, we pass over a system manager that cannot be used.
        match folders
            .iter()
            .map(Self::in_folder)
            .find(|it| !matches!(it, Err(Error::NoManager | Error::Folder { .. })))
        {
            Some(system) => system,
            None => {
                await_rebuild(&own.consumer_socket());
                Self::in_folder(&own)
            }
        }
    }

    /// Connects to a manager, after running `manager` if there is none. That command must go into
    /// the background, and exit once the manager listens.
    pub fn or_start(manager: &mut Command) -> Result<Self, Error> {
        manager.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).current_dir("/");
        manager
            .envs(RuntimeDir::named_by_environment().map(|folder| (RuntimeDir::VARIABLE, folder)));
        let started = Instant::now();
        for attempt in 0.. {
            match Self::to_running() {
                Err(Error::NoManager) if started.elapsed() < START_TIMEOUT => {}
                result => return result,
            }
            if attempt > 0 {
                std::thread::sleep(START_RETRY);
            }
            start(manager)?;
        }
        Err(Error::NoManager)
    }

    fn in_folder(folder: &RuntimeDir) -> Result<Self, Error> {
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
        };
        let socket =
            folder.check().and_then(|()| Ok(UnixStream::connect(folder.consumer_socket())?));
        let folder = folder.path().to_owned();
        let socket = match socket {
            Ok(socket) => socket,
            Err(RuntimeDirError::Io(error)) if is_absent(&error) => return Err(Error::NoManager),
            Err(cause) => return Err(Error::Folder { folder, cause: Arc::new(cause) }),
        };
        let peer = packet::peer(&socket)?;
        if !is_trusted(peer.uid) {
            return Err(Error::ForeignManager { folder, uid: peer.uid });
        }
        let (client, greeting) = Client::over(socket)?;
        match greeting.wait_for(ANSWER_TIMEOUT) {
            Some(Ok(greeting)) => Ok(Self { client, greeting, folder }),
            // The manager was just leaving.
            Some(Err(Error::Disconnected)) => Err(Error::NoManager),
            Some(Err(error)) => Err(error),
            None => Err(Error::Unresponsive(peer.pid.cast_unsigned())),
        }
    }
}

/// Waits for a living manager whose socket has been deleted. A second manager would take the folder, and
/// the recordings of the first could never be reached again.
fn await_rebuild(socket: &Path) {
    let started = Instant::now();
    while !socket.exists() && procfs::is_listening(socket) && started.elapsed() < REBUILD_TIMEOUT {
        std::thread::sleep(REBUILD_RETRY);
    }
}

fn start(manager: &mut Command) -> Result<(), Error> {
    let output = manager.output().map_err(|error| Error::CannotStart(error.to_string()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::CannotStart(complaint.trim().trim_start_matches("trace: ").to_owned())),
    }
}
