//! What a file needs from the items that came before it: open spans, live heap blocks, and the names
//! of sampled threads.
//!
//! Those items have left a circular buffer, or are in an earlier file of a rotation.

use crate::async_spans::OpenAsyncSpans;
use crate::feed_batch::FeedBatch;
use crate::item::Item;
use fxtrace_format::conventions::heap::HEAP_ENDED;
use fxtrace_format::record::{Event, KernelObject, Record, ThreadRef};
use fxtrace_format::stacks::{LiveBlocks, Sample};
use fxtrace_format::writer::{Provider, Run};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Names are kept in two generations of this size. A name that no sample uses for a whole generation is forgotten.
const NAMES_PER_GENERATION: usize = 1 << 14;

type Names = FxHashMap<(u8, u64), Box<[u64]>>;

#[derive(Default)]
pub(crate) struct EarlierState {
    providers: FxHashMap<u32, OpenInProvider>,
    names: Names,
    older_names: Names,
    blocks: LiveBlocks,
    /// The latest time in the feeds' items.
    feed_ns: u64,
}

#[derive(Default)]
struct OpenInProvider {
    /// By tid, as runs without records.
    threads: FxHashMap<u64, Run<'static>>,
    /// Each as a run that holds only its begin.
    async_spans: OpenAsyncSpans<Run<'static>>,
}

impl EarlierState {
    /// Takes in an item that later files will not hold.
    pub fn absorb(&mut self, item: &Item) {
        match item {
            Item::Run(run) => self.providers.entry(run.provider.id).or_default().absorb(run),
            Item::Feed(batch) => {
                self.absorb_names(batch);
                self.absorb_blocks(batch);
            }
            Item::Loss(_) | Item::Note(_) => {}
        }
    }

    pub fn forget(&mut self, provider: &Provider) {
        self.providers.remove(&provider.id);
    }

    /// What a file must start with.
    pub fn items(&self) -> Vec<Item<'static>> {
        let names = self.older_names.values().chain(self.names.values());
        let names = FeedBatch::of_records(names.flatten().copied().collect());
        let samples: Vec<_> = self.blocks.retained_at(self.feed_ns).collect();
        let feed = FeedBatch { bytes: names.bytes + size_of_val(&*samples), samples, ..names };
        let runs =
            self.providers.values().flat_map(|it| it.async_spans.iter().chain(it.threads.values()));
        runs.cloned().map(Item::Run).chain([Item::Feed(Arc::new(feed))]).collect()
    }

    fn absorb_blocks(&mut self, batch: &FeedBatch) {
        self.feed_ns = self.feed_ns.max(batch.last_ns);
        batch.samples.iter().for_each(|sample| _ = self.blocks.apply(sample));
        for (record, _) in batch.records() {
            if let Record::Event(Event {
                name, timestamp, thread: ThreadRef::Inline(thread), ..
            }) = record
                && name == HEAP_ENDED.into()
            {
                self.blocks.forget_program(thread.pid, timestamp);
            }
        }
    }

    fn absorb_names(&mut self, batch: &FeedBatch) {
        for (record, words) in batch.records() {
            if let Record::KernelObject(object) = record {
                self.older_names.remove(&(object.kind, object.koid));
                self.names.insert((object.kind, object.koid), words.into());
            }
        }
        for sample in &batch.samples {
            for key in keys_of(sample) {
                self.names.extend(self.older_names.remove_entry(&key));
            }
        }
        if self.names.len() > NAMES_PER_GENERATION {
            // A live block may be days old, and its thread long silent.
            for sample in self.blocks.iter() {
                self.names.extend(
                    keys_of(sample).iter().filter_map(|key| self.older_names.remove_entry(key)),
                );
            }
            self.older_names = std::mem::take(&mut self.names);
        }
    }
}

fn keys_of(sample: &Sample) -> [(u8, u64); 2] {
    [(KernelObject::PROCESS, sample.pid.into()), (KernelObject::THREAD, sample.tid.into())]
}

impl OpenInProvider {
    fn absorb(&mut self, run: &Run) {
        match run.open_after.is_empty() || run.is_last {
            true => self.threads.remove(&run.tid),
            false => self.threads.insert(run.tid, run.after()),
        };
        self.async_spans.observe(run, |begin| Run {
            records: begin.words.to_vec().into(),
            open_before: Arc::default(),
            open_after: Arc::default(),
            ..run.before()
        });
    }
}
