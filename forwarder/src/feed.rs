//! An FXT stream that a consumer adds to its own recording, as the profiler does.
//!
//! It may describe any process. It is decoded and written afresh, so it cannot break the trace.

use fxtrace_format::reader::ReadError;
use fxtrace_format::record::{AnyRefs, Blob, KernelObject, Record, split_records};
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
}

impl FeedBatch {
    pub fn of_records(records: Vec<u64>) -> Self {
        Self { bytes: records.len() * WORD_BYTES, records, samples: Vec::new() }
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
}

/// The manager's end of a feed.
pub struct Feed {
    reader: Reader<Box<dyn Read + Send>>,
    samples: SampleDecoder,
    /// By provider and index, and in all.
    string_sizes: FxHashMap<(u32, u16), usize>,
    string_bytes: usize,
    has_ended: bool,
}

impl Feed {
    /// Reads from `input`, which must not block.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let samples = SampleDecoder::new(Kinds::ALL);
        let (string_sizes, string_bytes, has_ended) = Default::default();
        Self {
            reader: Reader::new(Box::new(input)),
            samples,
            string_sizes,
            string_bytes,
            has_ended,
        }
    }

    /// Whether the consumer has closed its end, and everything has been read.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds to `batch` what has arrived. Returns whether there may be more at once.
    pub(crate) fn read(&mut self, batch: &mut FeedBatch) -> Result<bool, FeedError> {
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
            match entry.record {
                Record::Blob(blob @ Blob { kind: Blob::PERFETTO, .. }) => {
                    let defined = self.samples.defined_bytes();
                    let decoded = self.samples.decode(&blob, |sample| batch.samples.push(sample));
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
                Record::Event(_)
                | Record::Scheduling(_)
                | Record::KernelObject(KernelObject {
                    kind: KernelObject::PROCESS | KernelObject::THREAD,
                    ..
                }) => {
                    let _ = encode_inline(&entry.record, entry.tables, &mut batch.records);
                }
                _ => {}
            }
            let grown = entry.words.len().max(batch.records.len() - words) * WORD_BYTES;
            batch.bytes += grown.max((batch.samples.len() - samples) * size_of::<Sample>());
        }
        Ok(true)
    }
}
