//! Validates every record of a trace, and counts them.

use crate::error::Result;
use crate::input::Input;
use crate::scan::{Scan, Visitor};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Event, EventKind, Metadata, Record};
use fxtrace_format::stacks::{Kind, Kinds, Sample};
use serde::Serialize;
use std::collections::BTreeMap;

/// What a trace holds.
#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Its size and its damage.
    #[serde(flatten)]
    pub scan: Scan,
    /// How many of its records are events.
    pub events: u64,
    /// Its samples of running threads.
    pub samples: u64,
    /// All of its samples, by the name of their kind.
    pub sample_kinds: BTreeMap<&'static str, u64>,
    /// Its records, by [`record_name`].
    pub kinds: BTreeMap<&'static str, u64>,
}

/// Reads all of `input`.
pub fn check(input: &mut Input) -> Result<Counts> {
    let mut counter = Counter::default();
    let scan = input.scan(&mut counter)?;
    let Counter { events, samples, mut counts } = counter;
    counts.samples = Kinds::ON_CPU.iter().filter_map(|kind| samples.get(&kind)).sum();
    counts.sample_kinds = samples.into_iter().map(|(kind, count)| (kind.name(), count)).collect();
    let kinds = EventKind::ALL.into_iter().map(event_name).zip(events);
    counts.kinds.extend(kinds.filter(|(_, count)| *count > 0));
    Ok(Counts { scan, events: events.iter().sum(), ..counts })
}

#[derive(Default)]
struct Counter {
    events: [u64; EventKind::ALL.len()],
    samples: BTreeMap<Kind, u64>,
    counts: Counts,
}

impl Visitor for Counter {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, _: &Tables) {
        self.events[event.kind as usize] += 1;
    }

    fn record(&mut self, entry: &Entry) {
        *self.counts.kinds.entry(record_name(&entry.record)).or_default() += 1;
    }

    fn sample(&mut self, sample: Sample) {
        *self.samples.entry(sample.kind).or_default() += 1;
    }
}

/// What users see a kind of record called.
pub fn record_name(record: &Record) -> &'static str {
    match record {
        Record::Metadata(Metadata::Magic) => "magic",
        Record::Metadata(Metadata::ProviderInfo { .. }) => "provider",
        Record::Metadata(Metadata::ProviderSection { .. }) => "section",
        Record::Metadata(Metadata::BufferOverflow { .. }) => "overflow",
        Record::Initialization { .. } => "tick-rate",
        Record::String { .. } => "string",
        Record::Thread { .. } => "thread",
        Record::Event(event) => event_name(event.kind),
        Record::Blob(_) => "blob",
        Record::UserspaceObject(_) => "user-object",
        Record::KernelObject(_) => "kernel-object",
        Record::Scheduling(_) => "scheduling",
        Record::Log(_) => "log",
        Record::Profiler(_) => "profiler",
        Record::LargeBlob(_) => "large-blob",
        Record::Unknown(_) => "unknown",
    }
}

fn event_name(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Instant => "instant",
        EventKind::Counter => "counter",
        EventKind::Begin => "begin",
        EventKind::End => "end",
        EventKind::Complete => "complete",
        EventKind::AsyncBegin => "async-begin",
        EventKind::AsyncInstant => "async-instant",
        EventKind::AsyncEnd => "async-end",
        EventKind::FlowBegin => "flow-begin",
        EventKind::FlowStep => "flow-step",
        EventKind::FlowEnd => "flow-end",
    }
}
