//! `trace start`, `trace snapshot` and `trace stop`.

use crate::console::{line, say, say_lines};
use crate::record::{self, RecordOptions, summary};
use anyhow::{bail, ensure};
use fxtrace_session::named::{self, Reply};
use fxtrace_session::{CommandEnd, Destination, Notice, Observer, Outcome};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace start flight --buffering-mode circular --buffer-size 64MiB
  trace start slow --trigger span:request:250ms -o slow.fxt
  trace snapshot flight -o now.fxt
  trace stop flight")]
pub struct Start {
    /// The name for `trace snapshot` and `trace stop`
    name: String,

    #[command(flatten)]
    options: RecordOptions,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  trace snapshot flight -o now.fxt")]
pub struct Snapshot {
    /// The name given to `trace start`, or the pid of a `trace record`
    name: String,

    /// A file (.zst or .gz compresses), - for standard output, unix:PATH or tcp:HOST:PORT [default: trace-DATE-TIME.fxt]
    #[arg(short, long, value_name = "WHERE")]
    output: Option<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trace stop flight\n  trace stop flight -o last.fxt")]
pub struct Stop {
    /// The name given to `trace start`, or the pid of a `trace record`
    name: String,

    /// Write the trace here instead of where `trace start` said; a streamed file is copied
    #[arg(short, long, value_name = "WHERE")]
    output: Option<OsString>,
}

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut plan = self.options.plan()?;
        let log = plan.destination.regular_file().map(|path| path.with_added_extension("log"));
        plan.on_file.iter_mut().for_each(|command| command.log = log.clone());
        Ok(named::start(&self.name, plan, &mut Background { name: &self.name, log })?.into())
    }
}

impl Snapshot {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match named::snapshot(&self.name, &record::destination(self.output.as_deref()))? {
            Reply::Done(saved) => {
                saved.late.iter().for_each(|who| say(format_args!("{who} did not answer in time")));
                say_lines(&summary::of_written(&saved.written));
                Ok(ExitCode::SUCCESS)
            }
            Reply::AlreadyEnded(outcome) => {
                describe_earlier_end(&self.name, &outcome);
                bail!("there is nothing left to take a snapshot of")
            }
        }
    }
}

impl Stop {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let destination = self.output.as_deref().map(Destination::parse);
        let has_failed = match named::stop(&self.name, destination.as_ref())? {
            Reply::Done(outcome) => {
                say_lines(&summary::of_outcome(&outcome));
                outcome.has_failed()
            }
            Reply::AlreadyEnded(outcome) => {
                describe_earlier_end(&self.name, &outcome);
                ensure!(
                    destination.is_none(),
                    "it is too late to write it elsewhere with --output"
                );
                outcome.has_failed()
            }
        };
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

fn describe_earlier_end(name: &str, outcome: &Outcome) {
    let cause = match outcome.command {
        Some(CommandEnd::Exited { wait_status }) => {
            format!(" with its command ({})", ExitStatus::from_raw(wait_status))
        }
        Some(CommandEnd::Dismissed) | None => String::new(),
    };
    say(format_args!("'{name}' has already ended{cause}"));
    say_lines(&summary::of_outcome(outcome));
}

/// Prints for a recording in the background: to the terminal until it has started, and then to a log.
struct Background<'a> {
    name: &'a str,
    /// `None` if the trace goes to a device or a socket, beside which no file belongs.
    log: Option<PathBuf>,
}

impl Background<'_> {
    fn log(&self, text: &str) {
        let Some(path) = &self.log else { return };
        let log = File::options().append(true).create(true).mode(0o600).open(path);
        let _ = log.and_then(|mut log| log.write_all(text.as_bytes()));
    }
}

impl Observer for Background<'_> {
    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Started { destination } => say(format_args!(
                "'{}' is recording to {destination}; end it with trace stop",
                self.name
            )),
            Notice::NotProfiling(reason) => say(format_args!("{reason}; recording spans only")),
            Notice::Resumed { destination } => self.log(&line(summary::resumed(destination))),
            Notice::NotSaved(error) => self.log(&line(error)),
            Notice::Finished(outcome) => {
                if outcome.has_failed() {
                    self.log(&summary::of_outcome(outcome));
                }
                outcome.summary_file_error.iter().for_each(|error| self.log(&line(error)));
            }
            _ => {}
        }
    }
}
