//! What a manager says of itself, its providers and its recordings.

use super::{BufferUse, Config, Counts, Drops, ProviderCounts, Trigger};
use fxtrace_format::categories::Level;
pub use fxtrace_ipc::control::HiddenBy;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    /// The manager's process.
    pub pid: u32,
    /// Whether the manager serves every user.
    pub system: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub providers: Vec<ProviderInfo>,
    pub recordings: Vec<Summary>,
    /// Running programs that the manager could not take.
    pub refused: Vec<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderInfo {
    pub name: String,
    pub pid: u64,
    pub uid: u32,
    pub categories: Vec<String>,
    pub data_sources: Vec<SourceInfo>,
    /// The recordings that the provider writes for.
    pub recordings: Vec<u32>,
    /// Whether a seccomp filter that it added after `init` keeps it from being recorded.
    pub sandboxed: bool,
    /// Absent until the provider's `tracing` layer, if it has one, has reported.
    pub hidden_spans: Option<Vec<HiddenSpans>>,
}

/// `tracing` spans of a program that a recording would not get.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HiddenSpans {
    /// The provider's name.
    pub program: String,
    #[serde(with = "HiddenByNames")]
    pub cause: HiddenBy,
    #[serde(with = "LevelNames")]
    pub level: Level,
    /// Empty if the cause is not about one call site.
    pub target: String,
    /// One of the target's spans.
    pub name: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HiddenBy", rename_all = "snake_case")]
enum HiddenByNames {
    NoLayer,
    ProgramLevel,
    Filter,
    Level,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Level", rename_all = "snake_case")]
enum LevelNames {
    Always,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceInfo {
    pub name: String,
    /// Each recording that has an instance of the source, and that instance's state.
    pub instances: Vec<(u32, SourceState)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    Starting,
    Running,
    Stopping,
    Stopped,
    /// A callback panicked.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub pid: u64,
    pub uid: u32,
    pub reason: String,
}

/// Where a recording is in its life.
///
/// ```text
/// Configured -> Starting -> Running -> Stopping -> Stopped -> Terminating -> Terminated
///                  ^----------------------------------'
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Configured,
    Starting,
    Running,
    Stopping,
    Stopped,
    /// The rest of the trace is being written.
    Terminating,
    Terminated,
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Why a recording ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Ending {
    Requested,
    OwnerGone,
    ManagerStopping,
    MaxSize,
    DiskAlmostFull,
    ReceiverGone,
    WriteError { message: String },
}

impl Ending {
    /// Whether the output failed.
    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::DiskAlmostFull | Self::ReceiverGone | Self::WriteError { .. })
    }
}

/// The answer to a start, flush, stop or snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    /// The providers and data sources that had not answered at the timeout.
    pub late: Vec<String>,
    /// After a flush of a stream, or a snapshot: how many bytes that output holds.
    pub output_bytes: u64,
}

/// A recording, so far or in the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub recording: u32,
    pub state: State,
    pub ending: Option<Ending>,
    pub config: Config,
    pub owner_pid: u32,
    /// How long the recording has been running.
    pub duration_ms: u64,
    pub providers: Vec<ProviderCounts>,
    /// What the outputs have taken, after any compression.
    pub written_bytes: u64,
    /// How many outputs the recording has finished with, by rotation.
    pub rotations: u64,
    /// Trace that was counted in `providers` but could not be written.
    pub unwritten_bytes: u64,
    /// Whether a terminate request brought another output, which took the buffer.
    pub output_replaced: bool,
    /// The categories of the providers, recorded or not.
    pub known_categories: Vec<String>,
    pub unmatched_categories: Vec<String>,
    pub unmatched_data_sources: Vec<String>,
    /// Whether the recording asked providers to wait, but shared a provider with a recording that did not.
    pub lost_waiting: bool,
    /// Whatever went wrong with single providers.
    pub problems: Vec<String>,
    /// From the owner's feed.
    pub notes: Vec<String>,
    /// Whether the owner has asked providers for their heaps.
    pub has_heap: bool,
    /// The dropped events of all providers, by cause.
    pub drops: Vec<Drops>,
    /// What the trace lacks, as its files say too, apart from drops and `problems`.
    pub missing: Vec<String>,
    /// The `span` triggers whose name no span had, and the `alert` triggers that no alert matched.
    pub unmatched_triggers: Vec<Trigger>,
    /// If a trigger is unmatched: names of spans and alerts that there were.
    pub known_names: Vec<String>,
    /// The keys whose values were masked.
    pub redacted_keys: Vec<String>,
    /// How much a circular or oneshot buffer holds.
    pub buffer: Option<BufferUse>,
    /// Whether the buffer could not be written, and waits for a `terminate` with another descriptor.
    pub buffer_kept: bool,
    /// The `tracing` spans in the recording's categories that it did not get, sorted by program.
    pub hidden_spans: Vec<HiddenSpans>,
}

impl Summary {
    /// The counts of all providers together.
    pub fn total(&self) -> Counts {
        self.providers.iter().map(|provider| provider.counts).sum()
    }
}
