//! `trace record`.

mod options;
mod remarks;
mod status_line;
pub mod summary;

pub use options::{RecordOptions, destination};

use crate::console::{say, say_lines};
use crate::reading;
use crate::units::counted;
use anyhow::ensure;
use fxtrace_session::{CommandEnd, Destination, Notice, Observer, Written};
use status_line::StatusLine;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace record -- ./server                                 A command and its descendants
  trace record --categories 'db,net*,-net.poll' -o out.fxt -- ./server
  trace record --categories db --duration 10s              Programs that are already running
  trace record --sample -- ./any-binary                    CPU stacks, with or without the SDK
  trace record --trigger span:request:250ms --pid 4242     Save the moments around slow requests
  trace record --rotate 100MB --keep 5 -o day.fxt.zst      Numbered, compressed files")]
pub struct Record {
    /// Open the trace in Perfetto afterwards
    #[arg(long)]
    open: bool,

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
        let outcome = fxtrace_session::record(plan, &mut terminal)?;
        drop(terminal);
        say_lines(&summary::of_outcome(&outcome));
        outcome.summary_file_error.iter().for_each(say);
        if let (true, Written::Files(files)) = (self.open, &outcome.written)
            && let Some(file) = files.last()
        {
            reading::open_in_browser(file)?;
        }
        // A script must not take the file that it named for the whole trace.
        let is_incomplete = outcome.resumes > 0 || outcome.summary_file_error.is_some();
        Ok(exit_code(outcome.command, outcome.has_failed() || is_incomplete))
    }
}

/// The command's status, unless that would hide a failed recording.
fn exit_code(command: Option<CommandEnd>, has_failed: bool) -> ExitCode {
    let of_command = match command {
        Some(CommandEnd::Exited { wait_status }) => {
            let status = ExitStatus::from_raw(wait_status);
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
        }
        Some(CommandEnd::Dismissed) | None => 0,
    };
    if of_command == 0 && has_failed { ExitCode::FAILURE } else { (of_command as u8).into() }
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
            Notice::NotProfiling(reason) => say(format_args!("{reason}; recording spans only")),
            Notice::Resumed { destination } => say(summary::resumed(destination)),
            Notice::Finished(_) => {}
            Notice::LostWaiting => say(remarks::LOST_WAITING),
            // A prompt or a full-screen program takes Ctrl-C as a key like any other.
            Notice::AwaitingCommand if status_line::is_reading_keys() => {}
            Notice::AwaitingCommand => say(format_args!(
                "waiting for the command to exit; `trace stop {0}` finishes the trace now, and `kill {0}` twice also kills the command",
                std::process::id()
            )),
            Notice::AwaitingFiles(count) => {
                self.status_line = None;
                say(format_args!(
                    "waiting for --on-file, which has {} to go; Ctrl-C leaves it to finish by itself",
                    counted(count as u64, "file")
                ));
            }
            Notice::Suspending => self.status_line.iter_mut().for_each(StatusLine::hide),
            Notice::EndedEarly(result) => {
                self.status_line = None;
                say(format_args!(
                    "{}; the command runs on untraced",
                    remarks::why_it_ended(result)
                ));
            }
        }
    }
}
