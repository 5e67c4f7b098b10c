//! `trace snapshot` and `trace stop`, which act on a recording from `trace start`.

mod receipt;
mod start;

pub use start::Start;

use crate::record::{default_destination, summary};
use crate::{say, say_lines};
use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use fxtrace_manager::background::Watched;
use fxtrace_manager::protocol::{FailureKind, Summary};
use fxtrace_manager::session::{Destination, NewOutput};
use fxtrace_manager::{BufferingMode, Connected, Error, Recording};
use receipt::Receipt;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

/// How long the process behind a recording gets to give its file its name.
const OWNER_EXIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  trace snapshot flight -o now.fxt")]
pub struct Snapshot {
    /// The name given to `trace start`
    name: String,

    /// A file (.gz compresses), - for standard output, unix:PATH or tcp:HOST:PORT [default: trace-DATE-TIME.fxt]
    #[arg(short, long, value_name = "WHERE")]
    output: Option<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trace stop flight\n  trace stop flight -o last.fxt")]
pub struct Stop {
    /// The name given to `trace start`
    name: String,

    /// Write the trace here instead of where `trace start` said; a streamed file is copied
    #[arg(short, long, value_name = "WHERE")]
    output: Option<OsString>,
}

impl Snapshot {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.save() {
            Err(error) if is_not_live(&error) => {
                report_earlier_end(&self.name)?;
                bail!("there is nothing left to take a snapshot of")
            }
            result => result.map(|()| ExitCode::SUCCESS),
        }
    }

    fn save(&self) -> anyhow::Result<()> {
        let (recording, status) = find(&self.name)?;
        let destination =
            self.output.as_deref().map_or_else(default_destination, Destination::parse);
        let output = destination.open()?;
        let bytes = match status.config.mode {
            BufferingMode::Streaming => {
                let file = streamed_file(&status, &output)?;
                io::copy(
                    &mut file.take(recording.flush().wait()?.output_bytes),
                    &mut output.file()?,
                )?
            }
            _ => {
                let completion = recording.snapshot(&output, output.compress, Vec::new()).wait()?;
                completion
                    .late
                    .iter()
                    .for_each(|late| say(format_args!("{late} did not answer in time")));
                completion.output_bytes
            }
        };
        announce(output, &destination, bytes)
    }
}

impl Stop {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let has_failed = match self.stop() {
            Err(error) if is_not_live(&error) => {
                let receipt = report_earlier_end(&self.name)?;
                ensure!(
                    self.output.is_none(),
                    "it is too late to write it elsewhere with --output"
                );
                receipt.has_failed
            }
            result => result?,
        };
        Receipt::remove(&self.name);
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    /// Returns whether the recording has failed.
    fn stop(&self) -> anyhow::Result<bool> {
        let (recording, status) = find(&self.name)?;
        let destination = self.output.as_deref().map(Destination::parse);
        let output = destination.as_ref().map(Destination::open).transpose()?;
        let summary = match (&output, status.config.mode) {
            (None, _) => recording.terminate().wait()?,
            (Some(output), BufferingMode::Streaming) => {
                let mut file = streamed_file(&status, output)?;
                let summary = recording.terminate().wait()?;
                io::copy(&mut file, &mut output.file()?)?;
                summary
            }
            (Some(output), _) => recording.terminate_to(output, output.compress).wait()?,
        };
        await_owner(status.owner_pid);
        // There is none for another user's recording, or another program's.
        let receipt =
            Receipt::read(&self.name).filter(|it| it.is_final && it.owner_pid == status.owner_pid);
        if let (Some(receipt), None) = (receipt, &output) {
            say_lines(&receipt.report);
            return Ok(receipt.has_failed);
        }
        say_lines(&summary::of_summary(&summary));
        match output.zip(destination) {
            Some((output, destination)) => announce(output, &destination, summary.written_bytes)?,
            None => {
                let later =
                    if summary.rotations > 0 { " and the files numbered after it" } else { "" };
                say(format_args!(
                    "wrote {}{later} ({})",
                    summary.config.destination,
                    ByteSize(summary.written_bytes)
                ));
            }
        }
        Ok(summary::has_failed(&summary))
    }
}

fn find(name: &str) -> Result<(Recording, Summary), Error> {
    let recording = Connected::to_running()?.client.named(name);
    recording.status().wait().map(|status| (recording, status))
}

fn is_not_live(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &Error| {
        matches!(error, Error::NoManager) || error.kind() == Some(FailureKind::NotFound)
    })
}

fn report_earlier_end(name: &str) -> anyhow::Result<Receipt> {
    if let Some(unfinished) = Receipt::read(name).filter(|it| !it.is_final) {
        await_owner(unfinished.owner_pid);
    }
    let receipt = Receipt::read(name).with_context(|| {
        format!("there is no recording called '{name}'; trace list shows the live ones")
    })?;
    say(&receipt.ending);
    say_lines(&receipt.report);
    Ok(receipt)
}

fn await_owner(pid: u32) {
    if let Some(owner) = Watched::new(pid) {
        owner.ends_within(OWNER_EXIT);
    }
}

/// The file that a streaming recording writes, if it can simply be copied to `output`.
fn streamed_file(status: &Summary, output: &NewOutput) -> anyhow::Result<File> {
    let path = Path::new(&status.config.destination);
    ensure!(
        status.config.rotate_bytes.is_none() && path.is_absolute() && path.is_file(),
        "the recording streams to {}, and keeps nothing else to save; start one with --buffering-mode circular",
        path.display()
    );
    ensure!(
        fxtrace_format::file::is_gzip_name(path) == output.compress,
        "the recording streams to {}: both names must end in .gz, or neither",
        path.display()
    );
    ensure!(
        output.path().and_then(|it| it.canonicalize().ok()) != path.canonicalize().ok(),
        "the recording already streams to that file"
    );
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

fn announce(mut output: NewOutput, destination: &Destination, bytes: u64) -> anyhow::Result<()> {
    let name = output.keep()?.map_or(destination.to_string(), |path| path.display().to_string());
    say(format_args!("wrote {name} ({})", ByteSize(bytes)));
    Ok(())
}
