//! The `trace` command's arguments and printing. It is a library so that tests can link it.

pub mod reading;
pub mod sampling;
pub mod text;
pub mod units;

use clap::Parser;
use std::process::ExitCode;

/// Record, profile and read traces that open in Perfetto.
#[derive(Parser)]
#[command(name = "trace", version)]
struct Cli {
    #[command(subcommand)]
    command: reading::ReadingCommand,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        eprintln!("trace: {}", text::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
