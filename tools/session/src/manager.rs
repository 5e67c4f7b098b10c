//! The manager that `trace` starts when it finds none.

use crate::background::{self, Side};
use crate::error::Error;
use crate::inherited;
use fxtrace_manager::Connected;
use fxtrace_manager::server::{Options, Server, ServerError};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

/// Long enough for a script's next command to find the manager, and its providers, still there.
const IDLE_EXIT: Duration = Duration::from_secs(3);

/// Connects to the manager. If there is none, this program is run again as `trace manager --on-demand`.
pub fn connect() -> Result<Connected, fxtrace_manager::Error> {
    // After an upgrade has replaced this program, the kernel gives a path that does not exist.
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    inherited::stop_ignoring_children();
    let current = std::env::current_exe()?;
    Connected::or_start(
        Command::new(PROGRAM.get_or_init(|| current)).args(Connected::START_ARGUMENTS),
    )
}

/// Runs a manager in the background until it is idle. Returns the status to exit with: in the calling
/// process once a manager listens, and in the new process once that manager is done.
pub fn serve_on_demand(options: Options) -> Result<u8, Error> {
    let parent = match background::fork()? {
        Side::Foreground { status } => return Ok(status),
        Side::Background(parent) => parent,
    };
    inherited::unblock_signals();
    match Server::bind(&Options { idle_exit: Some(IDLE_EXIT), ..options }) {
        // Whoever asked for a manager will use the running one.
        Err(ServerError::AlreadyRunning(_)) => {}
        bound => {
            let server = bound?;
            parent.release()?;
            server.run()?;
        }
    }
    Ok(0)
}
