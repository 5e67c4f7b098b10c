//! `trace dump`.

mod fields;

use super::terminal;
use crate::console::say;
use crate::text::printable;
use anyhow::Result;
use fxtrace_analysis::{Output, SavedBlob, Visitor, record_name, save_blobs};
use fxtrace_format::reader::Entry;
use fxtrace_format::stacks::{Kinds, Sample};
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Each line has the record's byte offset and kind. Times are in seconds on \
the trace's clock, and threads are PID/TID. A sample's stack starts at its root.

Examples:
  trace dump out.fxt | less
  trace dump out.fxt --blobs shaders/")]
pub struct Dump {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// Save each blob as a numbered file in this folder, and list those in place of the records
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
}

impl Dump {
    pub fn run(self) -> Result<ExitCode> {
        let scan = match &self.blobs {
            Some(folder) => {
                let (saved, scan) = save_blobs(&mut terminal::open(&self.file)?, folder)?;
                list_blobs(&saved)?;
                scan
            }
            None => {
                let mut printer =
                    Printer { lines: String::new(), output: Output::create(Path::new("-"))? };
                let scan = terminal::open_silently(&self.file)?.scan(&mut printer)?;
                printer.output.finish()?;
                scan
            }
        };
        terminal::warn_of_damage(&scan);
        Ok(ExitCode::SUCCESS)
    }
}

fn list_blobs(saved: &[SavedBlob]) -> Result<()> {
    if saved.is_empty() {
        say("the trace has no blobs");
    }
    saved.iter().try_for_each(|blob| {
        let path = printable(&blob.path.to_string_lossy());
        crate::console::print(&match blob.announced_bytes {
            whole if whole > blob.bytes => {
                format!("{path}  {} of {whole} bytes; the rest is not in the trace\n", blob.bytes)
            }
            _ => format!("{path}  {} bytes\n", blob.bytes),
        })
    })
}

struct Printer {
    lines: String,
    output: Output,
}

impl Printer {
    fn line(&mut self, offset: impl Display, kind: &str, fields: &str) {
        let line = format!("{offset:>10} {kind:<13} {fields}");
        self.lines.extend([line.trim_end(), "\n"]);
    }
}

impl Visitor for Printer {
    const EVENTS_AS_RECORDS: bool = true;

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn record(&mut self, entry: &Entry) {
        self.line(
            entry.offset,
            record_name(&entry.record),
            &fields::of_record(&entry.record, entry.tables),
        );
    }

    fn sample(&mut self, sample: Sample) {
        self.line("", "sample", &fields::of_sample(&sample));
    }

    fn drain(&mut self) -> fxtrace_analysis::Result<()> {
        self.output.with(|output| output.write_all(self.lines.as_bytes()))?;
        self.lines.clear();
        Ok(())
    }
}
