//! What a consumer asks of a recording, and the limits on it.

use super::failure::{Failure, FailureKind};
use super::trigger::{MAX_NAME_BYTES, Trigger};
use fxtrace_format::categories::FilterError;
use fxtrace_format::redact::Redactor;
use fxtrace_forwarder::{Selection, SpanTrigger};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::str::FromStr;

const MAX_LIST_ITEMS: usize = 64;
const MAX_REDACT_KEYS: usize = 256;
const MAX_REDACT_KEY_BYTES: usize = 127;
const MAX_PIDS: usize = 4096;
const MAX_SOURCE_CONFIG_BYTES: usize = 32 << 10;
const MAX_TIMEOUT_MS: u64 = 60_000;

/// What the manager does with a recording's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BufferingMode {
    /// Writes the events out as they come.
    #[default]
    Streaming,
    /// Keeps the first `buffer_bytes` in memory, and counts the rest as dropped.
    Oneshot,
    /// Keeps the last `buffer_bytes` in memory.
    Circular,
}

/// What a program's threads do when the recording cannot keep up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Wait,
    #[default]
    Drop,
}

/// A data source to turn on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSourceConfig {
    pub name: String,
    #[serde(default)]
    pub config: Option<serde_json::Value>,
}

/// A recording's settings. The default streams every category of every provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Lets other connections refer to the recording.
    pub name: Option<String>,
    /// Where the consumer puts the trace, for others to read in its summary.
    pub destination: String,
    /// Patterns such as `db,net*,-net.poll`.
    pub categories: String,
    /// The most verbose `tracing` level.
    pub level: String,
    /// Only these processes and their descendants.
    pub pids: Vec<u32>,
    /// Only the consumer's descendants, and processes with this token in `FXTRACE_TOKEN`.
    pub token: Option<String>,
    pub mode: BufferingMode,
    /// The size of the buffer or, when streaming, of the queue before the output.
    pub buffer_bytes: u64,
    /// How much each provider may hold for the manager.
    pub provider_buffer_bytes: Option<u64>,
    pub when_full: WhenFull,
    /// When streaming: the size, before compression, at which the recording ends.
    pub max_bytes: Option<u64>,
    /// When streaming: the size, before compression, at which the recording asks for a new output.
    pub rotate_bytes: Option<u64>,
    pub triggers: Vec<Trigger>,
    pub data_sources: Vec<DataSourceConfig>,
    /// How long a start, flush or stop waits for providers and data sources.
    pub timeout_ms: u64,
    /// More keys whose values are masked.
    pub redact: Vec<String>,
    /// Whether the values of well-known keys, such as `password`, are masked.
    pub redact_defaults: bool,
    /// Whether a buffer whose last write fails stays in the manager for another `terminate`.
    pub keep_unwritten: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            destination: String::new(),
            categories: "*".to_owned(),
            level: "info".to_owned(),
            pids: Vec::new(),
            token: None,
            mode: BufferingMode::default(),
            buffer_bytes: 64 << 20,
            provider_buffer_bytes: None,
            when_full: WhenFull::default(),
            max_bytes: None,
            rotate_bytes: None,
            triggers: Vec::new(),
            data_sources: Vec::new(),
            timeout_ms: 2000,
            redact: Vec::new(),
            redact_defaults: true,
            keep_unwritten: false,
        }
    }
}

impl Config {
    const BUFFER_BYTES: RangeInclusive<u64> = 64 << 10..=4 << 30;
    pub(crate) const PROVIDER_BUFFER_BYTES: RangeInclusive<u64> = 256 << 10..=256 << 20;
    const MIN_ROTATE_BYTES: u64 = 64 << 10;
    const MIN_MAX_BYTES: u64 = 4 << 10;

    /// Checks every setting against its limits.
    pub fn check(&self) -> Result<(), Failure> {
        let is_short = |name: &Option<String>| {
            name.as_ref().is_none_or(|it| (1..=MAX_NAME_BYTES).contains(&it.len()))
        };
        let source_fits =
            |source: &DataSourceConfig| source.config_text().len() <= MAX_SOURCE_CONFIG_BYTES;
        let limits = [
            (
                Self::BUFFER_BYTES.contains(&self.buffer_bytes),
                "the buffer size must be from 64 KiB to 4 GiB",
            ),
            (
                self.provider_buffer_bytes
                    .is_none_or(|bytes| Self::PROVIDER_BUFFER_BYTES.contains(&bytes)),
                "a provider's buffer size must be from 256 KiB to 256 MiB",
            ),
            (
                self.rotate_bytes.is_none_or(|it| it >= Self::MIN_ROTATE_BYTES),
                "the rotation size must be at least 64 KiB",
            ),
            (
                self.max_bytes.is_none_or(|it| it >= Self::MIN_MAX_BYTES),
                "the maximum size must be at least 4 KiB",
            ),
            (
                is_short(&self.name) && is_short(&self.token),
                "a name or token must have 1 to 255 bytes",
            ),
            (self.pids.len() <= MAX_PIDS, "a recording takes at most 4096 pids"),
            (
                self.triggers.len().max(self.data_sources.len()) <= MAX_LIST_ITEMS,
                "a recording takes at most 64 triggers and 64 data sources",
            ),
            (
                self.data_sources.iter().all(source_fits),
                "a data source's config must be at most 32 KiB",
            ),
            (
                self.redact.len() <= MAX_REDACT_KEYS
                    && self.redact.iter().all(|key| key.len() <= MAX_REDACT_KEY_BYTES),
                "a recording masks at most 256 keys of its own, of 127 bytes each",
            ),
            (self.timeout_ms <= MAX_TIMEOUT_MS, "the timeout must be at most a minute"),
        ];
        if let Some((_, message)) = limits.iter().find(|(holds, _)| !holds) {
            return Err(FailureKind::Limit.because(message));
        }
        if self.mode != BufferingMode::Streaming && self.max_bytes.or(self.rotate_bytes).is_some() {
            let message =
                "rotation and a maximum size need the streaming mode; a buffer has its own size";
            return Err(FailureKind::WrongMode.because(message));
        }
        self.selection().map(drop)
    }

    pub(crate) fn selection(&self) -> Result<Selection, Failure> {
        let refuse = |error: FilterError| FailureKind::BadRequest.because(error);
        let span_triggers = self.span_triggers().map(|(_, trigger)| trigger).collect();
        Ok(Selection {
            categories: self.categories.parse().map_err(refuse)?,
            level: self.level.parse().map_err(refuse)?,
            span_triggers,
            redactor: Redactor::new(&self.redact, self.redact_defaults),
        })
    }

    pub(crate) fn span_triggers(&self) -> impl Iterator<Item = (&Trigger, SpanTrigger)> {
        self.triggers.iter().filter_map(|trigger| {
            let Trigger::Span { name, fields, threshold } = trigger else { return None };
            let threshold_ns = threshold.as_nanos().try_into().unwrap_or(u64::MAX);
            Some((
                trigger,
                SpanTrigger { name: name.clone(), fields: fields.clone(), threshold_ns },
            ))
        })
    }
}

impl DataSourceConfig {
    pub(crate) fn config_text(&self) -> String {
        self.config.as_ref().map(ToString::to_string).unwrap_or_default()
    }
}

/// Parses `NAME` or `NAME=JSON`.
impl FromStr for DataSourceConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, config) =
            text.split_once('=').map_or((text, None), |(name, config)| (name, Some(config)));
        let config = config.map(serde_json::from_str).transpose();
        let config = config.map_err(|error| format!("what follows '=' is not JSON: {error}"))?;
        Ok(Self { name: name.trim().to_owned(), config })
    }
}
