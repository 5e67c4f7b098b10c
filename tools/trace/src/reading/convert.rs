//! `trace convert`.

use super::scope::ScopeOptions;
use super::terminal;
use crate::console::say;
use crate::text::printable;
use crate::units::counted;
use anyhow::{Result, ensure};
use fxtrace_analysis::convert::{
    Conversion, Exported, Format, ProfileChoice, convert, convert_difference,
};
use fxtrace_analysis::{check_output, is_standard};
use fxtrace_format::file::split_name;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// Chrome's trace events
    Json,
    /// Folded stacks, for other flame graph tools
    Folded,
    /// A flame graph for a browser
    Svg,
    /// A profile for `go tool pprof` and profile stores
    Pprof,
    /// A folder with tables of spans, samples, waits, heap blocks and counters
    Parquet,
    /// Spans for an OpenTelemetry collector; `-o FOLDER/` splits them into requests of under 4 MiB
    Otlp,
}

#[derive(clap::Args)]
#[command(after_help = "folded, svg and pprof show CPU samples, or spans if there are none.

Examples:
  trace convert out.fxt --to svg                     # writes out.svg
  trace convert out.fxt --to svg --profile wait --no-idle
  trace convert new.fxt --to svg --against old.fxt   # what grew and what shrank
  trace convert out.fxt --to folded -o - | grep parse
  trace convert web1.fxt.gz --to parquet -o fleet/web1")]
pub struct Convert {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// The format
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Target,
    /// Where to write, or - for standard output [default: a new file named after the trace, in
    /// this folder]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// What folded, svg and pprof show: cpu, wait, wall, alloc, live, or a kind of sample such as page-faults [default: cpu]
    #[arg(long, value_name = "PROFILE", conflicts_with = "spans")]
    profile: Option<ProfileChoice>,
    /// Leave out the waits in which a thread only awaits work
    #[arg(long, requires = "profile")]
    no_idle: bool,
    /// Profile the spans, even if there are CPU samples
    #[arg(long)]
    spans: bool,
    /// Keep threads apart: as a frame in folded and svg, and as labels in pprof
    #[arg(long)]
    by_thread: bool,
    /// Show in svg or folded how the profile changed since this earlier trace
    #[arg(long, value_name = "BASELINE", conflicts_with = "by_thread")]
    against: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeOptions,
}

impl Convert {
    pub fn run(self) -> Result<ExitCode> {
        let (format, suffix) = match self.to {
            Target::Json => (Format::Json, ".json"),
            Target::Folded => (Format::Folded, ".folded"),
            Target::Svg => (Format::Svg, ".svg"),
            Target::Pprof => (Format::Pprof, ".pb.gz"),
            Target::Parquet => (Format::Parquet, "-parquet"),
            Target::Otlp => (Format::Otlp, ".otlp.pb"),
        };
        let input = self.scope.open(&self.file)?;
        let output = self.output.map_or_else(|| default_output(&self.file, suffix), Ok)?;
        let is_folder = format == Format::Parquet;
        ensure!(
            !(is_folder && is_standard(&output)),
            "Parquet is several files; name a folder for them with -o"
        );
        check_output(&output, &[&self.file], matches!(format, Format::Pprof | Format::Otlp))?;
        ensure!(
            self.profile.is_none()
                || !matches!(format, Format::Json | Format::Parquet | Format::Otlp),
            "--profile is for folded, svg and pprof"
        );
        let profile =
            if self.spans { ProfileChoice::Spans } else { self.profile.unwrap_or_default() };
        let (keeps_idle, by_thread) = (!self.no_idle, self.by_thread);
        let conversion = Conversion { format, profile, keeps_idle, by_thread, printable };
        if let Some(baseline) = &self.against {
            check_output(&output, &[baseline], false)?;
            let scans = convert_difference(input, self.scope.open(baseline)?, conversion, &output)?;
            scans.iter().for_each(terminal::warn_of_damage);
            return Ok(wrote(&output));
        }
        let converted = convert(input, conversion, &output)?;
        terminal::warn_of_damage(&converted.scan);
        if converted.samples_left_out > 0 {
            let count = converted.samples_left_out;
            say(format_args!("JSON leaves out the {count} samples; the other formats have them"));
        }
        converted.exported.iter().for_each(describe_export);
        Ok(wrote(&output))
    }
}

fn describe_export(Exported { spans, continued, has_wall_clock }: &Exported) {
    if *continued > 0 {
        let spans = counted(*continued, "span");
        say(format_args!(
            "left out {spans} that this file ends in; a rotation's next file has them whole"
        ));
    }
    if *spans == 0 {
        say("the trace has no spans, and OTLP's traces hold nothing else");
    } else if !has_wall_clock {
        say("the trace does not say when it was recorded, so its spans will seem to be from 1970");
    }
}

fn wrote(output: &Path) -> ExitCode {
    if !is_standard(output) {
        say(format_args!("wrote {}", output.display()));
    }
    ExitCode::SUCCESS
}

/// Only a name that the user gave is ever overwritten.
fn default_output(input: &Path, suffix: &str) -> Result<PathBuf> {
    if is_standard(input) {
        return Ok(input.to_owned());
    }
    let mut name = split_name(input).0.to_owned();
    name.push(suffix);
    let path = PathBuf::from(name);
    ensure!(!path.exists(), "{0} exists; `-o {0}` replaces it", path.display());
    Ok(path)
}
