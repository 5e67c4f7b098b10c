//! The `trace` command's arguments and printing. It is a library so that tests can link it.

mod buffer;
mod console;
mod doctor;
mod hidden_spans;
mod list;
mod manager;
mod named;
mod reading;
mod record;
mod sampling;
mod symbolize;
mod text;
mod units;

use clap::{CommandFactory, Parser};
use console::{print, say};
use std::process::ExitCode;

/// Record, profile and read traces that open in Perfetto.
#[derive(Parser)]
#[command(
    name = "trace",
    version,
    after_help = "\
Examples:
  trace record -- ./server           Record a command and its descendants
  trace record --sample -- ./any     The same with CPU stacks, for any program
  trace report trace-*.fxt           Say where the time went
  trace help record                  More on one command"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record a command, or programs that are already running
    Record(record::Record),
    /// Start a named recording that goes on in the background
    Start(named::Start),
    /// Save what a named recording holds, without stopping it
    Snapshot(named::Snapshot),
    /// End a named recording and write the rest of it
    Stop(named::Stop),
    /// Show the traceable programs, their categories, and the live recordings
    List(list::List),
    /// Say why a program or its events would be missing, and what to do
    Doctor(doctor::Doctor),
    #[command(flatten)]
    Reading(reading::ReadingCommand),
    /// Name the frames of stripped binaries in a trace, from their debug files
    Symbolize(symbolize::Symbolize),
    /// Run a manager in the foreground; other commands start one when they need it
    Manager(manager::Manager),
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  trace completions bash > ~/.local/share/bash-completion/completions/trace"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Record(command) => command.run(),
        Command::Start(command) => command.run(),
        Command::Snapshot(command) => command.run(),
        Command::Stop(command) => command.run(),
        Command::List(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Reading(command) => command.run(),
        Command::Symbolize(command) => command.run(),
        Command::Manager(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trace", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    };
    result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        // A shell's statuses for a command that cannot be found, or run.
        match error.downcast_ref() {
            Some(fxtrace_session::Error::Command { cause, .. })
                if cause.kind() == std::io::ErrorKind::NotFound =>
            {
                127.into()
            }
            Some(fxtrace_session::Error::Command { .. }) => 126.into(),
            _ => ExitCode::FAILURE,
        }
    })
}
