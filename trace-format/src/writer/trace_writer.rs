//! The writer's state, and the records that it is given one by one.

use super::nesting::Nesting;
use super::own_tables::OwnTables;
use super::run::{OWN_PROVIDER, OpenSpans};
use crate::conventions::{self, Completeness, LifetimeChange, Missing, Origin};
use crate::reader::Tables;
use crate::record::{
    Argument, Arguments, Blob, Event, EventKind, KernelObject, MAX_RECORD_WORDS, Metadata, Record,
    Scheduling, StringRef, Thread, Unencodable, Value,
};
use crate::schedule::ScheduleEvent;
use crate::stacks::{Sample, SampleEncoder};
use crate::words::{WORD_BYTES, as_bytes, cut_text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::sync::Arc;

/// Process and thread names are cut to this length.
const MAX_NAME_BYTES: usize = 255;
/// Spans are refused on further threads while this many have open ones.
const MAX_NESTED_THREADS: usize = 1 << 20;

/// What the trace has been told about a provider.
#[derive(Default)]
pub(super) struct WrittenProvider {
    pub string_words: usize,
    /// The thread that reference [`conventions::WRITER`] stands for.
    pub current_tid: Option<u64>,
    pub threads: FxHashMap<u64, WrittenThread>,
}

#[derive(Default)]
pub(super) struct WrittenThread {
    pub name: Option<Arc<[u8]>>,
    pub open: OpenSpans,
    pub instant_on_top: bool,
    pub last_ns: u64,
}

/// Writes one trace.
pub struct TraceWriter {
    pub(super) out: Vec<u64>,
    taken_bytes: u64,
    current_provider: u32,
    own_tables: OwnTables,
    /// The providers of runs.
    pub(super) providers: FxHashMap<u32, WrittenProvider>,
    /// The threads that have open spans.
    nesting: FxHashMap<Thread, Nesting>,
    /// The thread and time of the last event, if it was an instant outside any span.
    lone_instant: Option<(Thread, u64)>,
    pub(super) named_notes_tracks: FxHashSet<u64>,
    samples: SampleEncoder,
    /// Perfetto packets that are not in a blob yet.
    packets: Vec<u8>,
}

impl TraceWriter {
    /// Starts a trace. `origin` is `None` only for a copy of a trace that had none.
    pub fn new(origin: Option<&Origin>) -> Self {
        let mut writer = Self {
            out: Vec::new(),
            taken_bytes: 0,
            current_provider: OWN_PROVIDER,
            own_tables: OwnTables::default(),
            providers: FxHashMap::default(),
            nesting: FxHashMap::default(),
            lone_instant: None,
            named_notes_tracks: FxHashSet::default(),
            samples: SampleEncoder::default(),
            packets: Vec::new(),
        };
        writer.put(Record::Metadata(Metadata::Magic));
        writer.introduce(OWN_PROVIDER, conventions::OWN_CATEGORY.as_bytes());
        if let Some(origin) = origin {
            origin.with_record(|record| writer.put(record));
        }
        writer
    }

    /// Writes a record whose references and ticks are those of `tables`.
    ///
    /// Metadata, definitions and Perfetto blobs are the writer's own business and are left out, as
    /// are unknown records: see [`Self::write_sample`]. A record that would break Perfetto is refused.
    pub fn write(&mut self, record: &Record, tables: &Tables) -> Result<(), Unencodable> {
        match record {
            Record::Event(event) => self.write_event(event, tables),
            Record::Blob(Blob { kind: Blob::PERFETTO, .. })
            | Record::Metadata(_)
            | Record::Initialization { .. }
            | Record::String { .. }
            | Record::Thread { .. }
            | Record::Unknown(_) => Ok(()),
            Record::Scheduling(Scheduling::Switch { cpu, .. } | Scheduling::Wakeup { cpu, .. })
                if *cpu > conventions::MAX_CPU =>
            {
                Err(Unencodable)
            }
            _ => self.write_translated(record, tables),
        }
    }

    /// Writes a record whose references are all inline and whose times are in nanoseconds.
    pub fn write_inline(&mut self, record: &Record) -> Result<(), Unencodable> {
        self.write(record, &Tables::default())
    }

    /// Writes a CPU stack sample.
    pub fn write_sample(&mut self, sample: &Sample) {
        self.samples.encode(sample, &mut self.packets);
        if self.packets.len() > Blob::MAX_PAYLOAD_BYTES / 2 {
            self.flush_packets();
        }
    }

    /// Defines stacks afresh once in each `period` of the samples' time, so that a reader which never ends
    /// can let go of those that no longer occur.
    pub fn renew_stacks_every(&mut self, period: std::time::Duration) {
        self.samples.definitions_period_ns = period.as_nanos().try_into().ok();
    }

    /// Writes a switch or a wake-up. This is several times faster than writing its record.
    #[inline]
    pub fn write_schedule(&mut self, event: &ScheduleEvent) -> Result<(), Unencodable> {
        if event.cpu > conventions::MAX_CPU {
            return Err(Unencodable);
        }
        self.enter(OWN_PROVIDER);
        let names = self.own_tables.schedule_names(&mut self.out);
        event.encode(names, &mut self.out);
        Ok(())
    }

    /// Names a process.
    pub fn name_process(&mut self, pid: u64, name: &[u8]) {
        self.name_object(KernelObject::PROCESS, pid, name, &[]);
    }

    /// Names a thread, and places it in its process.
    pub fn name_thread(&mut self, thread: Thread, name: &[u8]) {
        let process = Argument::new(KernelObject::PROCESS_ARGUMENT, Value::Koid(thread.pid));
        self.name_object(KernelObject::THREAD, thread.tid, name, &[process]);
    }

    /// Writes an instant from tracing itself on the [`conventions::notes_track`] of process `pid`.
    /// The arguments' references are inline.
    pub fn write_note(
        &mut self,
        pid: u64,
        time_ns: u64,
        name: &str,
        arguments: &[Argument],
    ) -> Result<(), Unencodable> {
        let (track, category) = (conventions::notes_track(pid), conventions::OWN_CATEGORY);
        if self.named_notes_tracks.insert(pid) {
            self.name_thread(track, category.as_bytes());
        }
        let note = Event::new(EventKind::Instant, time_ns, track, category, name);
        self.write_inline(&Record::Event(Event { arguments: Arguments::new(arguments), ..note }))
    }

    /// Says what the trace lacks, in an instant at `time_ns`.
    pub fn write_missing(&mut self, missing: &Missing, time_ns: u64) {
        let written =
            self.write_note(missing.pid, time_ns, conventions::MISSING, &missing.arguments());
        debug_assert!(written.is_ok(), "its texts are cut to fit");
    }

    /// Says whether the trace may end here.
    pub fn write_completeness(&mut self, completeness: Completeness) {
        self.samples.complete(&mut self.packets);
        self.flush_packets();
        self.put(completeness.record());
    }

    /// In a feed: says that a pid or tid starts or stops standing for one process, program or thread.
    pub fn write_lifetime(&mut self, change: LifetimeChange) {
        self.named_notes_tracks.remove(&change.id.into());
        change.with_record(|record| self.put(record));
    }

    /// Says, in FXT's way alone, that an unknown number of events is missing somewhere.
    pub fn write_uncounted_loss(&mut self) {
        self.put(Record::Metadata(Metadata::BufferOverflow { provider: OWN_PROVIDER }));
    }

    /// The size of the trace so far, taken or not.
    pub fn total_bytes(&self) -> u64 {
        self.taken_bytes + self.pending_bytes() as u64
    }

    /// The size of what has not been taken.
    pub fn pending_bytes(&self) -> usize {
        self.out.len() * WORD_BYTES + self.packets.len()
    }

    /// Takes the whole records written since the last call, and goes on in the allocation of `spare`.
    pub fn take(&mut self, mut spare: Vec<u64>) -> Vec<u64> {
        self.flush_packets();
        self.taken_bytes = self.total_bytes();
        spare.clear();
        std::mem::replace(&mut self.out, spare)
    }

    /// Moves the records written since the last call to `output`.
    pub fn flush_to(&mut self, output: &mut impl io::Write) -> io::Result<()> {
        let words = self.take(Vec::new());
        let result = output.write_all(as_bytes(&words));
        self.out = words;
        self.out.clear();
        result
    }

    fn write_event(&mut self, event: &Event, tables: &Tables) -> Result<(), Unencodable> {
        if matches!(event.kind, EventKind::Counter) || event.kind.is_async() {
            return self.write_translated(&Record::Event(*event), tables);
        }
        let thread = tables.thread(event.thread);
        let mut nesting = self.nesting.get(&thread).copied().unwrap_or_default();
        let opens_thread =
            nesting.is_idle() && matches!(event.kind, EventKind::Begin | EventKind::Complete);
        if opens_thread && self.nesting.len() >= MAX_NESTED_THREADS {
            return Err(Unencodable);
        }
        let moment = Some((thread, event.timestamp));
        let is_lone_instant = event.kind == EventKind::Instant && nesting.is_idle();
        let previous =
            std::mem::replace(&mut self.lone_instant, moment.filter(|_| is_lone_instant));
        if event.kind.is_flow() && previous == moment {
            // A trace that is written again already has this flow's instant.
            return self.write_translated(&Record::Event(*event), tables);
        }
        for event in nesting.arrange(*event) {
            self.write_translated(&Record::Event(event), tables)?;
        }
        match nesting.is_idle() {
            true => self.nesting.remove(&thread),
            false => self.nesting.insert(thread, nesting),
        };
        Ok(())
    }

    fn write_translated(&mut self, record: &Record, tables: &Tables) -> Result<(), Unencodable> {
        self.enter(OWN_PROVIDER);
        let start = self.own_tables.translate(record, tables, &mut self.out)?;
        if self.out.len() - start > MAX_RECORD_WORDS {
            self.out.truncate(start);
            return Err(Unencodable);
        }
        Ok(())
    }

    fn name_object(&mut self, kind: u8, koid: u64, name: &[u8], arguments: &[Argument]) {
        let name = StringRef::Inline(cut_text(name, MAX_NAME_BYTES));
        let arguments = Arguments::new(arguments);
        self.put(Record::KernelObject(KernelObject { kind, koid, name, arguments }));
    }

    fn flush_packets(&mut self) {
        let mut packets = std::mem::take(&mut self.packets);
        for payload in packets.chunks(Blob::MAX_PAYLOAD_BYTES) {
            self.put(Record::Blob(Blob { name: StringRef::EMPTY, kind: Blob::PERFETTO, payload }));
        }
        packets.clear();
        self.packets = packets;
    }

    pub(super) fn introduce(&mut self, provider: u32, name: &[u8]) {
        let name = cut_text(name, MAX_NAME_BYTES);
        self.put(Record::Metadata(Metadata::ProviderInfo { provider, name }));
        self.put(Record::Initialization { ticks_per_second: 1_000_000_000 });
        self.current_provider = provider;
    }

    #[inline]
    pub(super) fn enter(&mut self, provider: u32) {
        if std::mem::replace(&mut self.current_provider, provider) != provider {
            self.put(Record::Metadata(Metadata::ProviderSection { provider }));
        }
    }

    /// Writes a record that the writer made itself, within FXT's limits.
    pub(super) fn put(&mut self, record: Record) {
        let written = record.encode(&mut self.out);
        debug_assert!(written.is_ok(), "{record:?} is past FXT's limits");
    }
}
