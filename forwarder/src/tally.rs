//! What became of each provider's events in one recording.

use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, Run};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Later providers share one row, so that a recording of short programs can run for ever.
const MAX_ROWS: usize = 4096;

/// A span counts as one event, and an async span as two. Events + dropped = what the program emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The events recorded.
    pub events: u64,
    /// The size of the recorded events.
    pub bytes: u64,
    /// The events lost to a full buffer or a slow output.
    pub dropped: u64,
    /// The recorded events that a circular buffer has evicted since.
    pub overwritten: u64,
    /// The malformed records. Each also counts as one dropped event, and cost the rest of its chunk.
    pub malformed: u64,
    /// How often a thread waited for room.
    pub waits: u64,
}

impl Counts {
    pub(crate) fn add_run(&mut self, run: &Run) {
        self.events += run.summary.events;
        self.bytes += (run.records.len() * WORD_BYTES) as u64;
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            events: sum.events + it.events,
            bytes: sum.bytes + it.bytes,
            dropped: sum.dropped.saturating_add(it.dropped),
            overwritten: sum.overwritten + it.overwritten,
            malformed: sum.malformed + it.malformed,
            waits: sum.waits + it.waits,
        })
    }
}

/// Why events are not in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`words` says what each means")]
pub enum DropCause {
    ProviderBufferFull,
    Reentered,
    TooDeep,
    TooManyThreads,
    NoMemory,
    Unread,
    Malformed,
    SlowOutput,
    RecordingBufferFull,
}

impl DropCause {
    /// The cause, as a trace and a summary state it.
    pub fn words(self) -> &'static str {
        match self {
            Self::ProviderBufferFull => "the program's buffer was full",
            Self::Reentered => "a signal handler or allocator wrote them in the middle of an event",
            Self::TooDeep => "too many spans were open on one thread",
            Self::TooManyThreads => "too many threads were writing",
            Self::NoMemory => "the program had no memory or address space for its buffer",
            Self::Unread => "the program held more than the manager could read in time",
            Self::Malformed => "a malformed record, which cost the rest of its chunk too",
            Self::SlowOutput => "the output was too slow",
            Self::RecordingBufferFull => "the recording's buffer was full",
        }
    }
}

/// The events that were dropped for one cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drops {
    /// Why.
    pub cause: DropCause,
    /// How many.
    pub count: u64,
}

/// One provider's row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderCounts {
    /// The provider's name.
    pub name: String,
    /// The provider's process, or 0 in the row that sums up the providers after the first 4096.
    pub pid: u64,
    /// The provider's counts.
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default)]
pub(crate) struct Tally {
    rows: Vec<ProviderCounts>,
    row_of: FxHashMap<u32, usize>,
    drops: BTreeMap<DropCause, u64>,
}

impl Tally {
    pub fn rows(&self) -> &[ProviderCounts] {
        &self.rows
    }

    pub fn drops(&self) -> Vec<Drops> {
        let drops = self.drops.iter().map(|(&cause, &count)| Drops { cause, count });
        drops.filter(|drops| drops.count > 0).collect()
    }

    pub fn add_dropped(&mut self, provider: &Provider, cause: DropCause, count: u64) {
        // A provider states its own count, which may be anything.
        let add = |sum: &mut u64| *sum = sum.saturating_add(count);
        add(self.drops.entry(cause).or_default());
        add(&mut self.of(provider).dropped);
    }

    /// Counts dropped events as recorded after all.
    pub fn recover(&mut self, provider: &Provider, cause: DropCause, count: u64) {
        self.drops.entry(cause).and_modify(|sum| *sum = sum.saturating_sub(count));
        let counts = self.of(provider);
        (counts.events, counts.dropped) =
            (counts.events + count, counts.dropped.saturating_sub(count));
    }

    pub fn of(&mut self, provider: &Provider) -> &mut Counts {
        let row = match self.row_of.get(&provider.id) {
            Some(row) => *row,
            None if self.rows.len() < MAX_ROWS => {
                self.row_of.insert(provider.id, self.rows.len());
                self.add_row(&provider.name, kernel_id(provider.pid))
            }
            None if self.rows.len() == MAX_ROWS => self.add_row("(others)", 0),
            None => MAX_ROWS,
        };
        &mut self.rows[row].counts
    }

    fn add_row(&mut self, name: &str, pid: u64) -> usize {
        self.rows.push(ProviderCounts { name: name.to_owned(), pid, counts: Counts::default() });
        self.rows.len() - 1
    }
}
