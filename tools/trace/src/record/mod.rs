//! `trace record` and `trace start`.

mod options;
mod profiler;
mod status_line;
pub mod summary;

pub use options::default_destination;

use crate::{manager, reading, say};
use anyhow::{Context, ensure};
use fxtrace_manager::background::{self, Side, Starting};
use fxtrace_manager::session::{self, CommandEnd, Destination, Notice, Observer, Outcome, Plan};
use options::RecordOptions;
use status_line::StatusLine;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace record -- ./server                                 A command and its descendants
  trace record --categories 'db,net*,-net.poll' -o out.fxt -- ./server
  trace record --categories db --duration 10s              Programs that are already running
  trace record --sample -- ./any-binary                    CPU stacks, with or without the SDK
  trace record --trigger span:request:250ms --pid 4242     Save the moments around slow requests
  trace record --rotate 100MB --keep 5 -o day.fxt.gz       Numbered, compressed files")]
pub struct Record {
    /// Open the trace in Perfetto afterwards
    #[arg(long)]
    open: bool,

    #[command(flatten)]
    options: RecordOptions,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace start flight --buffering-mode circular --buffer-size 64MiB
  trace start slow --trigger span:request:250ms --after 1s -o slow.fxt
  trace snapshot flight -o now.fxt
  trace stop flight")]
pub struct Start {
    /// The name for `trace snapshot` and `trace stop`
    name: String,

    #[command(flatten)]
    options: RecordOptions,
}

impl Record {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let plan = self.options.plan()?;
        let is_file = matches!(plan.destination, Destination::File(_) | Destination::NewFile(_));
        ensure!(is_file || !self.open, "--open needs the trace in a file");
        let mut terminal =
            Terminal { has_command: !plan.command.is_empty(), status_line: StatusLine::new() };
        let outcome = session::run(plan, manager::connect, &mut terminal)?;
        drop(terminal);
        let _ = std::io::stderr().write_all(summary::of_outcome(&outcome).as_bytes());
        self.options.save_summary(&outcome)?;
        if let Some(file) = outcome.files.last().filter(|_| self.open) {
            reading::open_in_browser(file)?;
        }
        Ok(exit_code(&outcome))
    }
}

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut plan = Plan { is_background: true, ..self.options.plan()? };
        ensure!(
            plan.destination != Destination::Stdout,
            "a recording in the background has no standard output"
        );
        plan.config.name = Some(self.name.clone());
        let log = match &plan.destination {
            Destination::File(path) | Destination::NewFile(path) => Some(log_path(path)),
            _ => None,
        };
        let starting = match background::fork()? {
            Side::Foreground { status } => return Ok(status.into()),
            Side::Background(starting) => Some(starting),
        };
        let mut background = Background { name: &self.name, starting, log };
        let outcome = session::run(plan, manager::connect, &mut background)?;
        if summary::is_failure(&outcome) {
            background.log(&summary::of_outcome(&outcome));
        }
        self.options.save_summary(&outcome)?;
        Ok(exit_code(&outcome))
    }
}

/// Where a recording in the background says what went wrong.
fn log_path(trace: &Path) -> PathBuf {
    trace.with_added_extension("log")
}

/// The command's status, unless that would hide a failed recording.
fn exit_code(outcome: &Outcome) -> ExitCode {
    let of_command = match outcome.command {
        Some(CommandEnd::Exited(status)) => {
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
        }
        Some(CommandEnd::Dismissed) | None => 0,
    };
    if of_command == 0 && summary::is_failure(outcome) {
        ExitCode::FAILURE
    } else {
        (of_command as u8).into()
    }
}

struct Terminal {
    has_command: bool,
    status_line: Option<StatusLine>,
}

impl Observer for Terminal {
    fn wants_progress(&self) -> bool {
        self.status_line.is_some()
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Started { .. } if self.has_command => {}
            Notice::Started { destination } => {
                say(format_args!("recording to {destination}; press Ctrl-C to stop"))
            }
            Notice::Progress(now) => {
                self.status_line.iter_mut().for_each(|line| line.show(&summary::progress(now)))
            }
            Notice::Saved { path, causes } => {
                let first =
                    causes.first().map(|cause| format!("{} in pid {}", cause.trigger, cause.pid));
                let more = if causes.len() > 1 { ", and more" } else { "" };
                say(format_args!("saved {}: {}{more}", path.display(), first.unwrap_or_default()));
            }
            Notice::NotSaved(error) => say(error),
            Notice::LostWaiting => say(summary::LOST_WAITING),
            Notice::AwaitingCommand => {
                say("waiting for the command to exit; interrupt again to kill it")
            }
            Notice::EndedEarly(result) => {
                self.status_line = None;
                say(format_args!(
                    "{}; the command runs on untraced",
                    summary::why_it_ended(result)
                ));
            }
        }
    }
}

struct Background<'a> {
    name: &'a str,
    starting: Option<Starting>,
    log: Option<PathBuf>,
}

impl Background<'_> {
    fn log(&self, text: &str) {
        let open = |path| fs::File::options().append(true).create(true).mode(0o600).open(path);
        let _ = self
            .log
            .as_ref()
            .map(|path| open(path).and_then(|mut log| log.write_all(text.as_bytes())));
    }
}

impl Observer for Background<'_> {
    fn wants_progress(&self) -> bool {
        false
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Started { destination } => {
                say(format_args!(
                    "'{}' is recording to {destination}; end it with trace stop",
                    self.name
                ));
                if let Some(Err(error)) =
                    self.starting.take().map(|it| it.ready().context("cannot leave the terminal"))
                {
                    say(format_args!("{error:#}"));
                }
            }
            Notice::NotSaved(error) => self.log(&format!("trace: {error}\n")),
            _ => {}
        }
    }
}
