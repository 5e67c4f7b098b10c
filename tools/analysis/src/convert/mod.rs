//! A trace in other tools' formats.

mod chrome;
mod difference;
mod flame_graph;
mod labels;
mod measure;
mod otlp;
mod parquet;
mod pprof;
mod profile;
mod profile_builder;

pub use measure::ProfileChoice;
pub use otlp::Exported;
pub(crate) use profile::Profile;
pub(crate) use profile_builder::{
    Detail, IDLE_FRAME, SPANS_PROFILE, build_all_profiles, build_profile,
};

use crate::error::{Error, Result};
use crate::input::Input;
use crate::output::Output;
use crate::scan::Scan;
use crate::timeline::Timeline;
use difference::Difference;
use std::path::Path;

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Chrome's trace event JSON.
    Json,
    /// A line for each stack.
    Folded,
    /// A flame graph that needs no other file.
    Svg,
    /// pprof's gzipped protobuf.
    Pprof,
    /// A folder of Parquet tables.
    Parquet,
    /// Spans in OpenTelemetry's protobuf.
    Otlp,
}

/// How to convert.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    /// What to write.
    pub format: Format,
    /// What folded stacks, a flame graph or pprof should show.
    pub profile: ProfileChoice,
    /// Whether a profile with waits has those in which a thread only awaits work.
    pub keeps_idle: bool,
    /// Whether a profile keeps the threads of a process apart.
    pub by_thread: bool,
    /// Spells out the characters that must not reach a terminal or an XML document.
    pub printable: fn(&str) -> String,
}

/// What a conversion did.
#[derive(Debug)]
pub struct Converted {
    /// What was read.
    pub scan: Scan,
    /// The samples that the format has no place for.
    pub samples_left_out: u64,
    /// For OTLP, what became of the spans.
    pub exported: Option<Exported>,
}

/// Writes `input` to `path`, or to standard output for `-`.
pub fn convert(input: Input, conversion: Conversion, path: &Path) -> Result<Converted> {
    let Conversion { format, profile: choice, keeps_idle, by_thread, printable } = conversion;
    if format == Format::Parquet {
        let scan = parquet::write(Timeline::new(input), path)?;
        return Ok(Converted { scan, samples_left_out: 0, exported: None });
    }
    if format == Format::Otlp {
        let (scan, exported) = otlp::write(Timeline::new(input), path)?;
        return Ok(Converted { scan, samples_left_out: 0, exported: Some(exported) });
    }
    let mut output = Output::create(path)?;
    if format == Format::Json {
        let (scan, samples_left_out) = chrome::write(Timeline::new(input), output)?;
        return Ok(Converted { scan, samples_left_out, exported: None });
    }
    let title = printable(input.file_name());
    let detail = match (format, by_thread) {
        (Format::Pprof, true) => Detail::ThreadsAndLines,
        (Format::Pprof, false) => Detail::Lines,
        (_, true) => Detail::ThreadsAndFunctions,
        (_, false) => Detail::Functions,
    };
    let (profile, outline) = build_profile(Timeline::new(input), detail, choice, keeps_idle)?;
    output.with(|output| match format {
        Format::Folded => profile.write_folded(printable, output),
        Format::Svg => flame_graph::write(&profile, None, &title, printable, output),
        _ => pprof::write(&profile, &outline, printable, output),
    })?;
    output.finish()?;
    Ok(Converted { scan: outline.scan, samples_left_out: 0, exported: None })
}

/// Writes how the profile of `input` differs from that of `baseline`, and gives what was read of each.
pub fn convert_difference(
    input: Input,
    baseline: Input,
    conversion: Conversion,
    path: &Path,
) -> Result<[Scan; 2]> {
    let Conversion { format, profile: choice, keeps_idle, printable, .. } = conversion;
    if !matches!(format, Format::Folded | Format::Svg) {
        return Err(Error::Refused("only svg and folded can show a difference".to_owned()));
    }
    let mut output = Output::create(path)?;
    let title = printable(&format!("{} against {}", input.file_name(), baseline.file_name()));
    let build = |input| build_profile(Timeline::new(input), Detail::Functions, choice, keeps_idle);
    let ((new, outline), (old, old_outline)) = (build(input)?, build(baseline)?);
    let difference = Difference::new(&old, &new)?;
    output.with(|output| match format {
        Format::Folded => difference.write_folded(printable, output),
        _ => flame_graph::write(
            &difference.union,
            Some(&difference.total_weights()),
            &title,
            printable,
            output,
        ),
    })?;
    output.finish()?;
    Ok([outline.scan, old_outline.scan])
}
