//! The consumer protocol: lines of JSON over a Unix stream socket. `docs/protocol.md` describes it.
#![allow(missing_docs, reason = "the protocol's page describes each field")]

mod compression;
mod config;
mod failure;
pub(crate) mod lines;
mod report;
mod trigger;

pub use config::{BufferingMode, Config, DataSourceConfig, WhenFull};
pub use failure::{Failure, FailureKind};
pub use fxtrace_format::compression::Compression;
pub use fxtrace_forwarder::{BufferUse, Counts, DropCause, Drops, ProviderCounts};
pub use report::{
    Completion, Ending, Greeting, HiddenBy, HiddenSpans, Listing, ProviderInfo, Refusal,
    SourceInfo, SourceState, State, Summary,
};
pub use trigger::{Cause, Trigger, parse_duration};

use serde::{Deserialize, Serialize};

/// The version that a consumer states in its `hello`.
pub const VERSION: u32 = 1;

/// The longest request.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;

/// A recording, by its id or by the name in its [`Config`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RecordingRef {
    Id(u32),
    Name(String),
}

/// One line from a consumer.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// Repeated in the reply.
    #[serde(default)]
    pub id: u64,
    /// Whether a descriptor was sent with this line.
    #[serde(default)]
    pub descriptor: bool,
    #[serde(flatten)]
    pub request: Request,
}

/// What a consumer can ask.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(crate) enum Request {
    Hello {
        version: u32,
    },
    List,
    Watch,
    Configure {
        #[serde(default)]
        config: Box<Config>,
    },
    Start {
        recording: RecordingRef,
        #[serde(default)]
        clear: bool,
    },
    Flush {
        recording: RecordingRef,
    },
    Stop {
        recording: RecordingRef,
    },
    Status {
        recording: RecordingRef,
    },
    Terminate {
        recording: RecordingRef,
        #[serde(default, with = "compression")]
        compress: Compression,
    },
    Output {
        recording: RecordingRef,
        #[serde(default, with = "compression")]
        compress: Compression,
    },
    Snapshot {
        recording: RecordingRef,
        #[serde(default, with = "compression")]
        compress: Compression,
        #[serde(default)]
        causes: Vec<Cause>,
    },
    Feed {
        recording: RecordingRef,
    },
    RawStacks {
        recording: RecordingRef,
        kinds: Vec<String>,
    },
    FeedFlushed {
        recording: RecordingRef,
        serial: u64,
        #[serde(default)]
        notes: Vec<String>,
    },
    NoteMissing {
        recording: RecordingRef,
        what: String,
        cause: String,
        /// The length of a gap that has just ended. Without it, the whole recording lacks `what`.
        #[serde(default)]
        lasted_ms: Option<u64>,
    },
    Maps {
        pid: u64,
    },
}

/// One line from a manager.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Message {
    Ok {
        id: u64,
        ok: serde_json::Value,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        descriptor: bool,
    },
    Error {
        id: u64,
        error: Failure,
    },
    Event(Event),
}

/// What a manager says unasked: to a recording's owner, and to consumers that watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    State { recording: u32, state: State },
    Terminated { recording: u32, summary: Box<Summary> },
    Alert { recording: u32, name: String, pid: u64, time_ns: u64 },
    Triggered { recording: u32, cause: Cause },
    LostWaiting { recording: u32 },
    OutputWanted { recording: u32 },
    FlushFeed { recording: u32, serial: u64, is_final: bool },
    SourceState { recording: u32, pid: u64, name: String, state: SourceState },
    ProviderJoined { pid: u64, name: String },
    ProviderLeft { pid: u64, name: String, crashed: bool },
    EventsMissed { count: u64 },
}

impl Event {
    /// Whether a recording's owner would hang if it missed this.
    pub(crate) fn is_vital(&self) -> bool {
        matches!(self, Self::Terminated { .. } | Self::OutputWanted { .. } | Self::FlushFeed { .. })
    }
}
