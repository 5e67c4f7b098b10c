//! An FXT stream that a consumer adds to its own recording, as the profiler does.
//!
//! A feed may describe any process, by the kernel's ids. Its records are decoded, given the trace's ids
//! and written afresh, so they cannot break the trace.

use crate::lifetimes::Lifetimes;
use fxtrace_format::conventions::ids::{is_notes_track, notes_track};
use fxtrace_format::conventions::{LifetimeChange, Missing};
use fxtrace_format::reader::{ReadError, Tables};
use fxtrace_format::record::{
    AnyRefs, Argument, Arguments, Blob, Event, KernelObject, Record, Scheduling, Thread, ThreadRef,
    Value, split_records,
};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample, SampleDecoder};
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, encode_inline};
use fxtrace_format::{Reader, TraceWriter};
use rustc_hash::FxHashMap;
use std::io::{self, Read};

/// Small, so that a circular buffer lets go of little at a time.
const BATCH_BYTES: usize = 16 << 10;
const MAX_STRING_TABLE_BYTES: usize = 32 << 20;

/// Why a feed ended early.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FeedError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("it has more than one provider")]
    ManyProviders,
    #[error("its strings are larger than the limit of 32 MiB")]
    ManyStrings,
}

/// Records that need no tables, and samples.
#[derive(Default)]
pub(crate) struct FeedBatch {
    records: Vec<u64>,
    pub samples: Vec<Sample>,
    /// About how much memory it keeps alive.
    pub bytes: usize,
    pub last_ns: u64,
}

impl FeedBatch {
    pub fn of_records(records: Vec<u64>) -> Self {
        Self { bytes: records.len() * WORD_BYTES, records, ..Self::default() }
    }

    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, &[u64])> {
        split_records(&self.records)
            .filter_map(|words| Some((Record::decode(words, &AnyRefs).ok()?, words)))
    }

    pub fn write(&self, writer: &mut TraceWriter) {
        // The writer refuses what would break Perfetto, and the consumer has only itself to blame.
        self.records().for_each(|(record, _)| _ = writer.write_inline(&record));
        self.samples.iter().for_each(|sample| writer.write_sample(sample));
    }

    /// Replaces the kernel's ids with the trace's. `name_times` has a time for each name record.
    fn translate(&mut self, lifetimes: &mut Lifetimes, name_times: &[u64]) {
        let (mut records, mut name_times) =
            (Vec::with_capacity(self.records.len()), name_times.iter());
        for (record, words) in self.records() {
            let _ = match record {
                Record::Scheduling(scheduling) => {
                    let event = ScheduleEvent::new(&scheduling, &Tables::default());
                    match event.map_tids(|tid| Some(lifetimes.at(tid, event.time_ns))) {
                        Some(new) if new != event => new.with_record(|it| it.encode(&mut records)),
                        _ => Record::Unknown(words).encode(&mut records),
                    }
                }
                Record::Event(event @ Event { thread: ThreadRef::Inline(thread), .. }) => {
                    let mut id = |id| lifetimes.at(id, event.timestamp);
                    let (thread, arguments) =
                        (with_ids(thread, &mut id).into(), with_koids(event.arguments, id));
                    Event { thread, arguments: Arguments::new(&arguments), ..event }
                        .encode(&mut records)
                }
                Record::KernelObject(object) => {
                    let time_ns = name_times.next().copied().unwrap_or_default();
                    let mut id = |id| lifetimes.at(id, time_ns);
                    let thread =
                        Thread { pid: process_of(&object, &Tables::default()), tid: object.koid };
                    let (koid, arguments) =
                        (with_ids(thread, &mut id).tid, with_koids(object.arguments, id));
                    let arguments = Arguments::new(&arguments);
                    Record::KernelObject(KernelObject { koid, arguments, ..object })
                        .encode(&mut records)
                }
                _ => Ok(()),
            };
        }
        self.records = records;
        for sample in &mut self.samples {
            let others = sample
                .wait
                .iter_mut()
                .flat_map(|it| it.peer_pid.iter_mut().chain(&mut it.holder_tid));
            for id in [&mut sample.pid, &mut sample.tid].into_iter().chain(others) {
                *id = lifetimes.at((*id).into(), sample.time_ns) as u32;
            }
        }
    }
}

fn with_ids(thread: Thread, mut id: impl FnMut(u64) -> u64) -> Thread {
    let pid = id(thread.pid);
    if is_notes_track(thread) { notes_track(pid) } else { Thread { pid, tid: id(thread.tid) } }
}

fn with_koids(arguments: Arguments<'_>, mut id: impl FnMut(u64) -> u64) -> Vec<Argument<'_>> {
    let translated = arguments.iter().map(|argument| match argument.value {
        Value::Koid(koid) => Argument { value: Value::Koid(id(koid)), ..argument },
        _ => argument,
    });
    translated.collect()
}

fn scheduling_time(record: &Scheduling) -> u64 {
    use Scheduling::*;
    let (LegacySwitch { timestamp, .. } | Switch { timestamp, .. } | Wakeup { timestamp, .. }) =
        record;
    *timestamp
}

/// The process that a thread's name record places it in, or 0.
fn process_of(object: &KernelObject, tables: &Tables) -> u64 {
    let pid = tables.argument(object.arguments, KernelObject::PROCESS_ARGUMENT);
    pid.and_then(Value::as_u64).unwrap_or(0)
}

/// What a feed says is missing, each with its time.
type FeedNotes = Vec<(Missing, u64)>;

/// The manager's end of a feed.
pub struct Feed {
    reader: Reader<Box<dyn Read + Send>>,
    samples: SampleDecoder,
    /// By provider and index, and in all.
    string_sizes: FxHashMap<(u32, u16), usize>,
    string_bytes: usize,
    has_ended: bool,
    /// The latest time in the feed so far. Name records have none of their own.
    now_ns: u64,
}

impl Feed {
    /// Reads from `input`, which must not block.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let samples = SampleDecoder::new(Kinds::ALL);
        let (string_sizes, string_bytes, has_ended, now_ns) = Default::default();
        Self {
            reader: Reader::new(Box::new(input)),
            samples,
            string_sizes,
            string_bytes,
            has_ended,
            now_ns,
        }
    }

    /// Whether the consumer has closed its end, and everything has been read.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Reads a batch of what has arrived. The result says whether there may be more at once.
    pub(crate) fn read(
        &mut self,
        lifetimes: &mut Lifetimes,
    ) -> (FeedBatch, FeedNotes, Result<bool, FeedError>) {
        let (mut batch, mut notes, mut name_times) = <(FeedBatch, FeedNotes, Vec<u64>)>::default();
        let result = self.fill(&mut batch, &mut notes, &mut name_times, lifetimes);
        // Ids are given out only now, when it is known which forks went on to call `exec`.
        batch.translate(lifetimes, &name_times);
        batch.last_ns = self.now_ns;
        (batch, notes, result)
    }

    fn fill(
        &mut self,
        batch: &mut FeedBatch,
        notes: &mut FeedNotes,
        name_times: &mut Vec<u64>,
        lifetimes: &mut Lifetimes,
    ) -> Result<bool, FeedError> {
        while batch.bytes < BATCH_BYTES {
            let entry = match self.reader.next() {
                Ok(Some(entry)) => entry,
                Ok(None) | Err(ReadError::Empty) => {
                    self.has_ended = true;
                    return Ok(false);
                }
                Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Ok(false);
                }
                Err(error) => return Err(error.into()),
            };
            if entry.tables.provider() >= Provider::FIRST_ID {
                return Err(FeedError::ManyProviders);
            }
            let (samples, words) = (batch.samples.len(), batch.records.len());
            let mut keep =
                || encode_inline(&entry.record, entry.tables, &mut batch.records).is_ok();
            match entry.record {
                Record::Blob(blob @ Blob { kind: Blob::PERFETTO, .. }) => {
                    let defined = self.samples.defined_bytes();
                    let decoded = self.samples.decode(&blob, |sample| {
                        self.now_ns = self.now_ns.max(sample.time_ns);
                        batch.samples.push(sample);
                    });
                    batch.bytes += (self.samples.defined_bytes() - defined) as usize;
                    decoded.map_err(|cause| ReadError::Damaged { offset: entry.offset, cause })?;
                }
                Record::String { index, text } => {
                    let replaced =
                        self.string_sizes.insert((entry.tables.provider(), index), text.len());
                    self.string_bytes = self.string_bytes + text.len() - replaced.unwrap_or(0);
                    if self.string_bytes > MAX_STRING_TABLE_BYTES {
                        return Err(FeedError::ManyStrings);
                    }
                }
                Record::Event(event) => {
                    let time_ns = entry.tables.nanos(event.timestamp);
                    self.now_ns = self.now_ns.max(time_ns);
                    match Missing::from_event(&event, entry.tables) {
                        Some(missing) => notes.push((missing, time_ns)),
                        None => _ = keep(),
                    }
                }
                Record::Scheduling(scheduling) => {
                    self.now_ns = self.now_ns.max(entry.tables.nanos(scheduling_time(&scheduling)));
                    keep();
                }
                Record::KernelObject(
                    object @ KernelObject {
                        kind: KernelObject::PROCESS | KernelObject::THREAD, ..
                    },
                ) => {
                    if process_of(&object, entry.tables) == object.koid {
                        lifetimes.name(object.koid, self.now_ns, entry.tables.bytes(object.name));
                    }
                    name_times.extend(keep().then_some(self.now_ns));
                }
                Record::KernelObject(_) => {
                    if let Some(change) = LifetimeChange::from_record(&entry.record, entry.tables) {
                        self.now_ns = self.now_ns.max(change.time_ns);
                        lifetimes.change(change);
                    }
                }
                _ => {}
            }
            let grown = entry.words.len().max(batch.records.len() - words) * WORD_BYTES;
            batch.bytes += grown.max((batch.samples.len() - samples) * size_of::<Sample>());
        }
        Ok(true)
    }
}
