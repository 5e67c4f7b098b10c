//! `trace manager`, and how the other commands get one.

use crate::say;
use fxtrace_manager::background::{self, Side};
use fxtrace_manager::server::{Options, Server, ServerError};
use fxtrace_manager::{Connected, Error};
use std::process::{Command, ExitCode};
use std::time::Duration;

/// Long enough for a script's next command to find the manager, and its providers, still there.
const IDLE_EXIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace manager                              Serve this user until Ctrl-C
  sudo trace manager --system --group perf   Serve every user; members of perf see all programs")]
pub struct Manager {
    /// Serve every user from /run/fxtrace; each sees only their own programs, and root sees all
    #[arg(long)]
    system: bool,

    /// Let this group's members see every user's programs too
    #[arg(long, requires = "system")]
    group: Option<String>,

    /// Go into the background, and leave when idle
    #[arg(long, hide = true)]
    on_demand: bool,
}

impl Manager {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = Options {
            system: self.system,
            group: self.group,
            idle_exit: self.on_demand.then_some(IDLE_EXIT),
        };
        if !self.on_demand {
            let server = Server::bind(&options)?;
            say(format_args!("the manager is listening in {}", server.folder().display()));
            server.run()?;
            return Ok(ExitCode::SUCCESS);
        }
        let starting = match background::fork()? {
            Side::Foreground { status } => return Ok(status.into()),
            Side::Background(starting) => starting,
        };
        match Server::bind(&options) {
            // Whoever asked will use that one.
            Err(ServerError::AlreadyRunning(_)) => {}
            bound => {
                let server = bound?;
                starting.ready()?;
                server.run()?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Connects to the manager, and starts one if there is none.
pub fn connect() -> Result<Connected, Error> {
    Connected::or_start(Command::new(std::env::current_exe()?).args(Connected::START_ARGUMENTS))
}
