//! `trace manager`.

use crate::console::say;
use fxtrace_manager::server::{Options, Server};
use std::process::ExitCode;

pub use fxtrace_session::connect;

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
        let options = Options { system: self.system, group: self.group, ..Options::default() };
        if self.on_demand {
            return Ok(fxtrace_session::serve_on_demand(options)?.into());
        }
        let server = Server::bind(&options)?;
        say(format_args!("the manager is listening in {}", server.folder().display()));
        server.run()?;
        Ok(ExitCode::SUCCESS)
    }
}
