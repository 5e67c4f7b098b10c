//! Compresses the items of a circular buffer, a *block* of consecutive ones at a time.

mod records;
mod words;

use crate::feed_batch::FeedBatch;
use crate::item::{Item, Loss, Note};
use fxtrace_format::stacks::{Kind, Kinds};
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::Provider;
use records::{SampleTables, TableIndex};
use std::sync::{Arc, PoisonError, RwLock};
use words::{PackedWords, WordPacker, take};

/// A block counts as no less than this part of its size in a file. That bounds the size of a snapshot,
/// however alike the events are.
const MAX_RATIO: usize = 10;
/// About what a sample and a switch take in a file.
const SAMPLE_FILE_BYTES: usize = 32;
const SWITCH_FILE_BYTES: usize = 48;

/// Consecutive items of one provider, or of the feeds.
pub(crate) struct Block {
    parts: Vec<Part>,
    /// What must be read when the block leaves the buffer: runs' descriptions, names and samples.
    outline: PackedWords,
    /// The runs' records, and the switches.
    events: PackedWords,
    has_async: bool,
    tables: Arc<RwLock<SampleTables>>,
    /// What the block counts as in its buffer.
    pub bytes: usize,
    /// The time of the first item's latest record.
    pub first_ns: u64,
}

/// Some of a block's items.
enum Part {
    Runs(Arc<Provider>, usize),
    Feeds(usize),
    Loss(Loss),
    Note(Note),
}

/// Makes the blocks of one buffer.
pub(crate) struct Packer {
    words: WordPacker,
    outline: Vec<u64>,
    switches: Vec<u64>,
    /// Consecutive blocks share these, since the same stacks come again and again.
    tables: Arc<RwLock<SampleTables>>,
    index: TableIndex,
    /// The size of the blocks that use `tables`, and the size at which new tables are started, so that
    /// stacks are let go in the end.
    bytes_using_tables: usize,
    bytes_per_tables: usize,
}

impl Packer {
    pub fn new(buffer_bytes: usize) -> Self {
        let (outline, switches, tables, index, bytes_using_tables) = Default::default();
        let (words, bytes_per_tables) = (WordPacker::new(), buffer_bytes / 8);
        Self { words, outline, switches, tables, index, bytes_using_tables, bytes_per_tables }
    }

    /// `items` must be all of one provider, or all of the feeds.
    pub fn pack(&mut self, items: &[Arc<Item<'static>>]) -> Block {
        if self.bytes_using_tables > self.bytes_per_tables {
            (self.tables, self.index, self.bytes_using_tables) = Default::default();
        }
        self.outline.clear();
        self.switches.clear();
        let (mut parts, mut events) = (Vec::new(), Vec::new());
        let (mut has_async, mut file_bytes, mut kept_bytes) = (false, 0, 0);
        for item in items {
            match (&**item, parts.last_mut()) {
                (Item::Run(run), Some(Part::Runs(provider, count)))
                    if Arc::ptr_eq(provider, &run.provider) =>
                {
                    *count += 1
                }
                (Item::Run(run), _) => parts.push(Part::Runs(run.provider.clone(), 1)),
                (Item::Feed(_), Some(Part::Feeds(count))) => *count += 1,
                (Item::Feed(_), _) => parts.push(Part::Feeds(1)),
                (Item::Loss(loss), _) => parts.push(Part::Loss(loss.clone())),
                (Item::Note(note), _) => parts.push(Part::Note(note.clone())),
            }
            if let Item::Run(run) = &**item {
                records::put_run(&mut self.outline, run);
                events.push(&*run.records);
                has_async |= run.summary.has_async;
                file_bytes += run.records.len() * WORD_BYTES;
            } else if let Item::Feed(batch) = &**item {
                kept_bytes += batch.defined_bytes + self.put_feed(batch);
                file_bytes += batch.records.len() * WORD_BYTES
                    + batch.samples.len() * SAMPLE_FILE_BYTES
                    + batch.schedule.len() * SWITCH_FILE_BYTES;
            }
        }
        events.push(&self.switches);
        parts.shrink_to_fit();
        let (outline, events) = (self.words.pack(&[&self.outline]), self.words.pack(&events));
        kept_bytes += size_of::<Block>() + size_of_val(&*parts) + outline.bytes() + events.bytes();
        let bytes = kept_bytes.max(file_bytes / MAX_RATIO);
        let has_feeds = parts.iter().any(|part| matches!(part, Part::Feeds(_)));
        self.bytes_using_tables += if has_feeds { bytes } else { 0 };
        Block {
            parts,
            outline,
            events,
            has_async,
            tables: if has_feeds { self.tables.clone() } else { Arc::default() },
            bytes,
            first_ns: items.first().map_or(0, |item| item.last_ns()),
        }
    }

    /// Returns by how much the tables grew.
    fn put_feed(&mut self, batch: &FeedBatch) -> usize {
        let FeedBatch { records, samples, schedule, last_ns, bytes: _, defined_bytes: _ } = batch;
        let lengths = [records.len(), samples.len(), schedule.len()].map(|it| it as u64);
        records::put(&mut self.outline, [], 0, |out| out.extend([*last_ns].iter().chain(&lengths)));
        self.outline.extend_from_slice(records);
        schedule.iter().for_each(|event| records::put_schedule(&mut self.switches, event));
        let mut tables = self.tables.write().unwrap_or_else(PoisonError::into_inner);
        let before = tables.bytes();
        samples.iter().for_each(|sample| tables.put(&mut self.outline, sample, &mut self.index));
        tables.bytes() - before
    }
}

impl Block {
    /// Hands `each` the items, as they were.
    pub fn unpack(&self, each: impl FnMut(&Item)) {
        self.unpack_with(&self.events.unpack(), each);
    }

    /// The same for a block that leaves its buffer. It leaves out the switches, and the runs' records
    /// unless async spans begin or end in them, since [`crate::earlier_state`] has no use for those.
    pub fn unpack_evicted(&self, each: impl FnMut(&Item)) {
        if self.has_async { self.unpack(each) } else { self.unpack_with(&[], each) }
    }

    fn unpack_with(&self, mut events: &[u64], mut each: impl FnMut(&Item)) {
        let (outline, kinds) = (self.outline.unpack(), Vec::from_iter(Kinds::ALL.iter()));
        let mut outline = outline.as_slice();
        for part in &self.parts {
            match part {
                Part::Runs(provider, count) => (0..*count).for_each(|_| {
                    each(&Item::Run(records::get_run(&mut outline, provider, &mut events)))
                }),
                Part::Feeds(count) => (0..*count).for_each(|_| {
                    each(&Item::Feed(self.get_feed(&mut outline, &mut events, &kinds).into()))
                }),
                Part::Loss(loss) => each(&Item::Loss(loss.clone())),
                Part::Note(note) => each(&Item::Note(note.clone())),
            }
        }
    }

    fn get_feed(&self, outline: &mut &[u64], events: &mut &[u64], kinds: &[Kind]) -> FeedBatch {
        let ([], _, [last_ns, record_words, samples, switches], _) = records::get(outline);
        let batch = FeedBatch::of_records(take(outline, record_words as usize).to_vec());
        let switches = if events.is_empty() { 0 } else { switches };
        let schedule = (0..switches).map(|_| records::get_schedule(events)).collect();
        let tables = self.tables.read().unwrap_or_else(PoisonError::into_inner);
        let samples = (0..samples).map(|_| tables.get(outline, kinds)).collect();
        FeedBatch { samples, schedule, last_ns, ..batch }
    }
}
