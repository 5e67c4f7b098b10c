//! The commands that read traces.

mod check;
mod convert;
mod dump;
mod open;
mod report;
mod rewrite;
mod scope;
mod terminal;

pub use open::open_in_browser;
pub use rewrite::rewrite_stacks;

use std::io;
use std::process::ExitCode;

/// A command that reads traces.
#[derive(clap::Subcommand)]
pub enum ReadingCommand {
    /// Say where the time went, why a span was slow, or what got slower
    Report(report::Arguments),
    /// Open a trace in the Perfetto UI
    Open(open::Open),
    /// Keep a part of a trace, by time, process, field or category, or take out its secrets
    Cut(rewrite::Cut),
    /// Join rotated files, or the traces of several hosts
    Merge(rewrite::Merge),
    /// Write a trace as Chrome JSON, folded stacks, a flame graph, pprof, Parquet or OTLP
    Convert(convert::Convert),
    /// Validate a trace and count its records
    Check(check::Check),
    /// Print a trace's records, one to a line
    Dump(dump::Dump),
}

impl ReadingCommand {
    /// Runs the command. It ends quietly if its output's reader does, as with `| head`.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let result = match self {
            Self::Report(command) => command.run(),
            Self::Open(command) => command.run(),
            Self::Cut(command) => command.run(),
            Self::Merge(command) => command.run(),
            Self::Convert(command) => command.run(),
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
