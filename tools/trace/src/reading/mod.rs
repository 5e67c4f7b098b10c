//! The commands that read traces.

mod check;
mod dump;
mod terminal;

use std::io;
use std::process::ExitCode;

/// A command that reads traces.
#[derive(clap::Subcommand)]
pub enum ReadingCommand {
    /// Validate a trace and count its records
    Check(check::Check),
    /// Print a trace's records, one to a line
    Dump(dump::Dump),
}

impl ReadingCommand {
    /// Runs the command. It ends quietly if its output's reader does, as with `| head`.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let result = match self {
            Self::Check(command) => command.run(),
            Self::Dump(command) => command.run(),
        };
        match result {
            Err(error) if is_broken_pipe(&error) => Ok(ExitCode::SUCCESS),
            result => result,
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
