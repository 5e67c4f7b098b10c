//! `trace start`.

use super::receipt::OpenReceipt;
use crate::record::{RecordOptions, summary};
use crate::{line, manager, say};
use anyhow::ensure;
use fxtrace_manager::background::{self, Side, Starting};
use fxtrace_manager::session::{self, Destination, Notice, Observer, Plan};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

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

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut plan = Plan { is_background: true, ..self.options.plan()? };
        ensure!(
            plan.destination != Destination::Stdout,
            "a recording in the background has no standard output"
        );
        plan.config.name = Some(self.name.clone());
        let log = match &plan.destination {
            // Nothing belongs beside a device.
            Destination::File(path) | Destination::NewFile(path)
                if !path.exists() || path.is_file() =>
            {
                Some(path.with_added_extension("log"))
            }
            _ => None,
        };
        let starting = match background::fork()? {
            Side::Foreground { status } => return Ok(status.into()),
            Side::Background(starting) => Some(starting),
        };
        let mut background = Background { name: &self.name, starting, log, receipt: None };
        let mut outcome = session::run(plan, manager::connect, &mut background)?;
        // Whoever reads of them may be in another folder.
        for file in &mut outcome.files {
            *file = std::path::absolute(&file)?;
        }
        if summary::is_failure(&outcome) {
            background.log(&summary::of_outcome(&outcome));
        }
        if let Err(error) = self.options.save_summary(&outcome) {
            background.log(&line(format_args!("{error:#}")));
        }
        if let Some(receipt) = background.receipt {
            // They may be long gone when it is read.
            outcome.survivors.clear();
            receipt.close(&outcome);
        }
        // Nobody waits for this process.
        Ok(ExitCode::SUCCESS)
    }
}

struct Background<'a> {
    name: &'a str,
    starting: Option<Starting>,
    /// Where it says what went wrong.
    log: Option<PathBuf>,
    receipt: Option<OpenReceipt>,
}

impl Background<'_> {
    fn log(&self, text: &str) {
        let Some(path) = &self.log else { return };
        let log = File::options().append(true).create(true).mode(0o600).open(path);
        let _ = log.and_then(|mut log| log.write_all(text.as_bytes()));
    }
}

impl Observer for Background<'_> {
    fn wants_progress(&self) -> bool {
        false
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Started { destination } => {
                self.receipt = OpenReceipt::create(self.name, destination);
                say(format_args!(
                    "'{}' is recording to {destination}; end it with trace stop",
                    self.name
                ));
                if let Some(Err(error)) = self.starting.take().map(Starting::ready) {
                    say(format_args!("cannot leave the terminal: {error}"));
                }
            }
            Notice::NotSaved(error) => self.log(&line(error)),
            _ => {}
        }
    }
}
