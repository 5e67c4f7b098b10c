//! `trace cut` and `trace merge`.

use super::scope::{self, ScopeOptions};
use super::terminal;
use crate::console::say;
use crate::units::{counted, parse_duration};
use anyhow::Result;
use bytesize::ByteSize;

use fxtrace_analysis::cut::{Moment, Scrubbed, Scrubbing, Selection, cut};
use fxtrace_analysis::merge::merge;
use fxtrace_analysis::{Output, Written, check_output, is_standard, map_stacks};
use fxtrace_format::categories::CategoryFilter;
use fxtrace_format::stacks::Stack;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

const MAX_LISTED_KEYS: usize = 20;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("selection").args(scope::OPTIONS).required(true).multiple(true),
    after_help = "A TIME is an offset from the trace's start (1.5s), from its end (-200ms), or a \
time with its zone (2027-03-01T12:00:05Z). A span that overlaps the window is kept whole.

Examples:
  trace cut out.fxt --from 2s --to 2.5s -o part.fxt
  trace cut out.fxt --from -10s --process server -o last.fxt.gz
  trace cut out.fxt --where route=/order -o orders.fxt
  trace cut out.fxt --categories 'db,net*,-net.poll' -o db.fxt
  trace cut out.fxt --redact email,user --drop-args query -o shared.fxt"
)]
pub struct Cut {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// Keep nothing before this
    #[arg(long, value_name = "TIME", value_parser = parse_moment, allow_hyphen_values = true, group = "selection")]
    from: Option<Moment>,
    /// Keep nothing after this
    #[arg(long, value_name = "TIME", value_parser = parse_moment, allow_hyphen_values = true, group = "selection")]
    to: Option<Moment>,
    #[command(flatten)]
    scope: ScopeOptions,
    /// Keep only these categories, written as for `trace record`
    #[arg(
        long,
        alias = "category",
        value_name = "LIST",
        allow_hyphen_values = true,
        group = "selection"
    )]
    categories: Option<CategoryFilter>,
    /// Mask the values of passwords, tokens and other well-known secrets, and of these keys
    #[arg(long, value_name = "KEYS", num_args = 0..=1, value_delimiter = ',', group = "selection")]
    redact: Option<Vec<String>>,
    /// Drop the arguments with these keys; without keys, all arguments, log messages and blobs
    #[arg(long, value_name = "KEYS", num_args = 0..=1, value_delimiter = ',', group = "selection")]
    drop_args: Option<Vec<String>>,
    /// The file to write, or - for standard output. A name ending in .zst or .gz compresses
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Cut {
    pub fn run(self) -> Result<ExitCode> {
        let Self { file, from, to, scope, categories, redact, drop_args, output } = self;
        let input = scope.open(&file)?;
        check_output(&output, &[&file], true)?;
        let selection = Selection { from, to, categories };
        let scrubbing = Scrubbing { redact, drop: drop_args };
        let part = cut(input, &selection, &scrubbing, Output::create(&output)?)?;
        terminal::warn_of_damage(&part.scan);
        if part.is_empty {
            say(format_args!("{} has no events, so the result has none", part.scan.name));
        }
        part.scrubbed.iter().for_each(describe_scrubbed);
        sum_up(&output, part.written);
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Files from one host share its clock, and what they repeat is written once. \
Different hosts are aligned by wall clock, and their ids are kept apart.

Examples:
  trace merge server-*.fxt -o whole.fxt
  trace merge web1.fxt.gz db1.fxt.gz -o fleet.fxt"
)]
pub struct Merge {
    /// The traces, plain or compressed, in any order
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The file to write, or - for standard output. A name ending in .zst or .gz compresses
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Merge {
    pub fn run(self) -> Result<ExitCode> {
        let inputs =
            self.files.iter().map(|file| Ok(terminal::open(file)?.closed_between_passes()));
        let inputs = inputs.collect::<Result<_>>()?;
        check_output(&self.output, &self.files, true)?;
        let merged = merge(inputs, Output::create(&self.output)?)?;
        merged.scans.iter().for_each(terminal::warn_of_damage);
        for name in &merged.unaligned {
            say(format_args!("{name} gives no wall-clock time, so it keeps its own timestamps"));
        }
        if merged.renumbered > 0 {
            say(format_args!(
                "{} pids and tids collided, so viewers show them raised by a multiple of 10,000,000",
                merged.renumbered
            ));
        }
        if merged.repeated > 0 {
            say(format_args!("left out {} records that repeat another file's", merged.repeated));
        }
        sum_up(&self.output, merged.written);
        Ok(ExitCode::SUCCESS)
    }
}

/// Copies the trace `file` to `output`, with each stack replaced by what `replace` makes of it.
pub fn rewrite_stacks(
    file: &Path,
    output: &Path,
    replace: impl FnMut(&Stack) -> Stack,
) -> Result<()> {
    let input = terminal::open(file)?;
    check_output(output, &[file], true)?;
    let (written, scan) = map_stacks(input, Output::create(output)?, replace)?;
    terminal::warn_of_damage(&scan);
    sum_up(output, written);
    Ok(())
}

fn describe_scrubbed(scrubbed: &Scrubbed) {
    let Scrubbed { records, keys, unmatched } = scrubbed;
    let mut listed: Vec<_> = keys.iter().map(String::as_str).take(MAX_LISTED_KEYS).collect();
    listed.extend((keys.len() > MAX_LISTED_KEYS).then_some("..."));
    let keys = if listed.is_empty() { String::new() } else { format!(": {}", listed.join(", ")) };
    say(format_args!("masked or dropped values in {}{keys}", counted(*records, "record")));
    for key in unmatched {
        say(format_args!("warning: no argument's key matches `{key}`"));
    }
}

fn sum_up(output: &Path, written: Written) {
    let Written { events, samples, bytes, refused } = written;
    if refused > 0 {
        say(format_args!(
            "left out {} that Perfetto cannot load, such as blobs over 32 KiB",
            counted(refused, "record")
        ));
    }
    let name =
        if is_standard(output) { "standard output".into() } else { output.to_string_lossy() };
    say(format_args!(
        "wrote {name}: {events} events and {samples} samples, {} uncompressed",
        ByteSize(bytes)
    ));
}

fn parse_moment(text: &str) -> Result<Moment, String> {
    let nanos = |duration: Duration| duration.as_nanos().try_into().unwrap_or(u64::MAX);
    let text = text.trim();
    if text.contains(':') {
        // This insists on a zone, without which a time could be local or UTC.
        let time = text.parse::<jiff::Timestamp>().ok();
        let since_epoch = time.and_then(|time| time.as_nanosecond().try_into().ok());
        return since_epoch.map(Moment::WallClock).ok_or(
            "write a date and time in UTC or with its offset, such as 2027-03-01T12:00:05Z".into(),
        );
    }
    match text.strip_prefix('-') {
        Some(before_end) => parse_duration(before_end).map(nanos).map(Moment::BeforeEnd),
        None => parse_duration(text.trim_start_matches('+')).map(nanos).map(Moment::AfterStart),
    }
}
