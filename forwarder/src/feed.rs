//! An FXT stream that a consumer adds to its own recording, as the profiler does.
//!
//! A feed may describe any process, by the kernel's ids. Its records are decoded, given the trace's ids
//! and written afresh, so they cannot break the trace.

use crate::feed_batch::{FeedBatch, process_of};
use crate::lifetimes::Lifetimes;
use fxtrace_format::Reader;
use fxtrace_format::conventions::{LifetimeChange, Missing};
use fxtrace_format::reader::ReadError;
use fxtrace_format::record::{Blob, KernelObject, Record, Thread};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample, SampleDecoder};
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, encode_inline};
use rustc_hash::FxHashMap;
use std::io::{self, Read};

/// Small, so that a circular buffer evicts little at a time.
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
        let samples = SampleDecoder::new(Kinds::ALL).reusing_definitions();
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

    /// How much has been read so far.
    pub fn read_bytes(&self) -> u64 {
        self.reader.offset()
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
            let room = (BATCH_BYTES - batch.bytes).div_ceil(size_of::<ScheduleEvent>());
            let count = self.reader.buffered_schedule(room as u64, |event| {
                self.now_ns = self.now_ns.max(event.time_ns);
                batch.schedule.push(event);
            });
            batch.bytes += count as usize * size_of::<ScheduleEvent>();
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
                    let defined = (self.samples.defined_bytes() - defined) as usize;
                    batch.bytes += defined;
                    batch.defined_bytes += defined;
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
                    let event = ScheduleEvent::new(&scheduling, entry.tables);
                    self.now_ns = self.now_ns.max(event.time_ns);
                    batch.schedule.push(event);
                    batch.bytes += size_of::<ScheduleEvent>();
                    continue;
                }
                Record::KernelObject(
                    object @ KernelObject {
                        kind: KernelObject::PROCESS | KernelObject::THREAD, ..
                    },
                ) => {
                    let thread =
                        Thread { pid: process_of(&object, entry.tables), tid: object.koid };
                    if object.kind == KernelObject::THREAD {
                        lifetimes.name(thread, self.now_ns, entry.tables.bytes(object.name));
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
