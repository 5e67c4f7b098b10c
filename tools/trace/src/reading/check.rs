//! `trace check`.

use super::terminal;
use anyhow::Result;
use fxtrace_analysis::{Counts, check};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if the trace is damaged.

Examples:
  trace check out.fxt
  ssh web1 cat out.fxt.gz | trace check - --json")]
pub struct Check {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let counts = check(&mut terminal::open(&self.file)?)?;
        match self.json {
            true => terminal::print_json(&counts)?,
            false => crate::console::print(&describe(&counts))?,
        }
        Ok(if counts.scan.damaged_places == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn describe(counts: &Counts) -> String {
    let Counts { scan, events, samples, sample_kinds, kinds } = counts;
    let mut lines: Vec<_> =
        kinds.iter().map(|(kind, count)| format!("{count:>12}  {kind}")).collect();
    lines.extend(sample_kinds.iter().map(|(kind, count)| format!("{count:>12}  sample ({kind})")));
    lines.extend(terminal::damage_lines(scan));
    lines.extend(
        scan.cut_short.then(|| "the file was cut short, or is still being written".to_owned()),
    );
    lines.push(format!(
        "{}: {} records, {events} events, {samples} CPU samples, {} bytes\n",
        if scan.damaged_places == 0 { "valid" } else { "damaged" },
        scan.records,
        scan.bytes,
    ));
    lines.join("\n")
}
