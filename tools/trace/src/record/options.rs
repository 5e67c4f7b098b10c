//! The options that `trace record` and `trace start` share.

use crate::sampling::SamplingArgs;
use crate::units::{parse_duration, parse_size};
use anyhow::{bail, ensure};
use fxtrace_manager::protocol::{self, DataSourceConfig, Trigger};
use fxtrace_manager::{BufferingMode, Config};
use fxtrace_session::{Destination, FileCommand, Plan};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_TRIGGER_FILES: usize = 10;

#[derive(clap::Args)]
pub struct RecordOptions {
    /// Which categories: name, prefix*, -excluded, provider/category [default: all but debug.*]
    #[arg(short, long, value_name = "LIST", allow_hyphen_values = true)]
    categories: Vec<String>,

    /// The most verbose level of `tracing` spans and events
    #[arg(long, default_value = "info", ignore_case = true, value_parser = ["error", "warn", "info", "debug", "trace"])]
    level: String,

    /// Only these running processes and their descendants
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', conflicts_with = "command", value_parser = parse_pid)]
    pid: Vec<u32>,

    /// Turn on a data source, such as `process` for CPU and memory counters
    #[arg(long, value_name = "NAME[=JSON]")]
    data_source: Vec<DataSourceConfig>,

    /// Mask the values of these keys, as well as those of well-known ones such as password
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', value_parser = parse_key)]
    redact: Vec<String>,

    /// Record the values of well-known keys, such as password and authorization, unmasked
    #[arg(long, conflicts_with = "redact")]
    no_redact: bool,

    /// A file (.zst or .gz compresses), - for standard output, unix:PATH or tcp:HOST:PORT [default: trace-DATE-TIME.fxt]
    #[arg(short, long, value_name = "WHERE")]
    output: Option<OsString>,

    /// Stop after this long, and send the command SIGTERM
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Leave the command running when the recording's time is up
    #[arg(long)]
    keep_running: bool,

    /// Stop at this size, before compression
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,

    /// Also write the summary to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary_json: Option<PathBuf>,

    /// Run this on each finished file or snapshot, without a shell. The path replaces {}, or comes last
    #[arg(long, value_name = "COMMAND", value_parser = parse_file_command)]
    on_file: Option<FileCommand>,

    #[command(flatten)]
    buffering: Buffering,

    #[command(flatten)]
    triggers: Triggers,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[arg(hide = true)]
    stray: Vec<OsString>,

    /// The command to launch and record
    #[arg(last = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Buffering")]
struct Buffering {
    /// What to keep [default: streaming, or circular with --trigger]
    #[arg(long, value_name = "MODE")]
    buffering_mode: Option<Mode>,

    /// The buffer's size or, when streaming, how much may await a slow output [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    buffer_size: Option<u64>,

    /// How much each program may hold for the manager [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    provider_buffer_size: Option<u64>,

    /// What threads do when the recording cannot keep up [default: wait for a command, else drop]
    #[arg(long, value_name = "WHAT")]
    when_full: Option<WhenFull>,

    /// Go on in a new numbered file at this size, before compression
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    rotate: Option<u64>,

    /// Keep only the newest numbered files [default: all with --rotate, 10 with --trigger]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Triggers")]
struct Triggers {
    /// Save a numbered snapshot on alert:NAME, span:NAME:DURATION, span:NAME{KEY=VALUE}:DURATION, stall:DURATION, memory:SIZE or crash
    #[arg(long, value_name = "WHEN")]
    trigger: Vec<Trigger>,

    /// What to do after that [default: continue]
    #[arg(long, value_name = "WHAT", requires = "trigger")]
    on_trigger: Option<OnTrigger>,

    /// Record this much longer before saving [default: 500ms after a span trigger]
    #[arg(long, value_name = "DURATION", requires = "trigger", value_parser = parse_duration)]
    after: Option<Duration>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Mode {
    /// Everything, written as it happens
    Streaming,
    /// The beginning, until the buffer is full
    Oneshot,
    /// The end, as much as the buffer holds
    Circular,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum WhenFull {
    /// Wait, and show the wait; drop after a second without progress
    Wait,
    /// Drop events, and count them
    Drop,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum OnTrigger {
    /// Go on recording
    Continue,
    /// End the recording
    Stop,
}

/// An empty key comes from a stray comma. A pattern would silently mask less than the user thinks.
fn parse_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    match key.contains(['*', '=']) || !(key.is_empty() || key.contains(char::is_alphanumeric)) {
        true => Err("write the names of keys, without patterns or values, separated by commas"),
        false => Ok(key.to_owned()),
    }
}

fn parse_file_command(text: &str) -> Result<FileCommand, String> {
    FileCommand::new(&shell_words::split(text).map_err(|error| error.to_string())?)
}

fn parse_pid(text: &str) -> Result<u32, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|pid| *pid > 0)
        .ok_or("write pids as numbers, separated by commas")
}

/// Where `--output` says, or else a new file that is named after this moment.
pub fn destination(output: Option<&OsStr>) -> Destination {
    output.map(Destination::parse).unwrap_or_else(|| {
        Destination::NewFile(
            jiff::ZonedDateTime::now().strftime("trace-%Y%m%d-%H%M%S.fxt").to_string().into(),
        )
    })
}

impl RecordOptions {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        if let Some(word) = self.stray.first() {
            bail!(
                "unexpected '{}': put -- before a command, commas between categories, and = before a --sample rate or a --heap size",
                word.display()
            );
        }
        let (buffering, triggers) = (&self.buffering, &self.triggers);
        let (has_command, has_triggers) = (!self.command.is_empty(), !triggers.trigger.is_empty());
        ensure!(
            buffering.keep.is_none() || has_triggers || buffering.rotate.is_some(),
            "--keep needs --rotate or --trigger"
        );
        let default = Config::default();
        let config = Config {
            categories: Some(self.categories.join(","))
                .filter(|_| !self.categories.is_empty())
                .unwrap_or(default.categories),
            level: self.level.clone(),
            pids: self.pid.clone(),
            mode: match (buffering.buffering_mode, has_triggers) {
                (Some(Mode::Circular), _) | (None, true) => BufferingMode::Circular,
                (Some(_), true) => bail!("--trigger needs the circular buffering mode"),
                (Some(Mode::Oneshot), _) => BufferingMode::Oneshot,
                (Some(Mode::Streaming) | None, _) => BufferingMode::Streaming,
            },
            buffer_bytes: buffering.buffer_size.unwrap_or(default.buffer_bytes),
            provider_buffer_bytes: buffering.provider_buffer_size,
            when_full: match (buffering.when_full, has_command) {
                (Some(WhenFull::Wait), _) | (None, true) => protocol::WhenFull::Wait,
                (Some(WhenFull::Drop), _) | (None, false) => protocol::WhenFull::Drop,
            },
            max_bytes: self.max_size,
            rotate_bytes: buffering.rotate,
            triggers: triggers.trigger.clone(),
            data_sources: self.data_source.clone(),
            redact: self.redact.iter().filter(|key| !key.is_empty()).cloned().collect(),
            redact_defaults: !self.no_redact,
            ..default
        };
        Ok(Plan {
            profiler: self.sampling.options(&self.pid, has_command)?,
            config,
            destination: destination(self.output.as_deref()),
            command: self.command.clone(),
            duration: self.duration,
            keep_running: self.keep_running,
            keep: buffering
                .keep
                .map(|keep| keep as usize)
                .or(has_triggers.then_some(DEFAULT_TRIGGER_FILES)),
            on_file: self.on_file.clone(),
            after: triggers.after,
            stops_on_trigger: triggers.on_trigger == Some(OnTrigger::Stop),
            summary_file: self.summary_json.clone(),
            is_background: false,
        })
    }
}
