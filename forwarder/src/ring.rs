//! Keeps a recording in memory until it is saved: the circular and oneshot modes.

use crate::backdrop::Backdrop;
use crate::item::{Item, Loss, PendingLosses};
use crate::output::OutputError;
use crate::select;
use crate::tally::Tally;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::Origin;
use fxtrace_format::record::Argument;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::Provider;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// The key of the consumer's feed among the providers.
const FEED: u32 = 0;
const SNAPSHOT_BATCH_BYTES: usize = 1 << 20;

/// What a full [`Ring`] does with more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Lets go of the oldest events of whichever provider holds the most.
    Overwrite,
    /// Counts it as dropped.
    Refuse,
}

/// One provider's share.
#[derive(Default)]
struct Share {
    provider: Option<Arc<Provider>>,
    items: VecDeque<Arc<Item<'static>>>,
    bytes: usize,
    has_left: bool,
}

/// A recording's buffer.
pub struct Ring {
    capacity: usize,
    when_full: WhenFull,
    bytes: usize,
    is_full: bool,
    /// By provider id, so the oldest provider comes first.
    shares: BTreeMap<u32, Share>,
    refused: PendingLosses,
    backdrop: Backdrop,
}

impl Ring {
    /// An empty buffer of about `capacity` bytes.
    pub fn new(capacity: usize, when_full: WhenFull) -> Self {
        Self {
            capacity,
            when_full,
            bytes: 0,
            is_full: false,
            shares: BTreeMap::new(),
            refused: PendingLosses::default(),
            backdrop: Backdrop::default(),
        }
    }

    /// What it holds now. This copies no events.
    pub fn snapshot(&self, origin: Origin) -> Snapshot {
        let mut items: Vec<_> = self.backdrop.items().into_iter().map(Arc::new).collect();
        items.extend(self.shares.values().flat_map(|share| &share.items).cloned());
        items.extend(self.refused.iter().map(|loss| Arc::new(Item::Loss(loss.clone()))));
        Snapshot { writer: TraceWriter::new(Some(&origin)), items }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.capacity, self.when_full);
    }

    pub(crate) fn push(&mut self, item: Item, tally: &mut Tally) {
        let room = self.capacity.saturating_sub(self.bytes);
        if self.when_full == WhenFull::Overwrite || (!self.is_full && item.bytes() <= room) {
            self.store(item, tally);
            while self.when_full == WhenFull::Overwrite
                && self.bytes > self.capacity
                && self.evict(tally)
            {}
            return;
        }
        let was_full = std::mem::replace(&mut self.is_full, true);
        let (provider, time_ns, count) = match item {
            Item::Run(run) => {
                let kept = select::prefix(&run, if was_full { 0 } else { room / WORD_BYTES });
                let count = run.summary.events - kept.summary.events.min(run.summary.events);
                if !kept.records.is_empty() {
                    self.store(Item::Run(kept), tally);
                }
                tally.of(&run.provider).add_dropped(count);
                (run.provider, run.summary.last_ns, count)
            }
            Item::Loss(loss) => (loss.provider, loss.time_ns, loss.count),
            Item::Feed(_) => return,
        };
        self.refused.add(Loss {
            provider,
            time_ns,
            count,
            cause: "the recording's buffer was full",
        });
    }

    /// Whether it has begun to refuse events.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Says that a provider will write no more.
    pub(crate) fn dismiss(&mut self, provider: &Provider) {
        if let Some(share) = self.shares.get_mut(&provider.id) {
            // Its names now live on only for this buffer.
            share.bytes += provider.string_bytes();
            self.bytes += provider.string_bytes();
            share.has_left = true;
        }
    }

    fn store(&mut self, item: Item, tally: &mut Tally) {
        if let Item::Run(run) = &item {
            tally.of(&run.provider).add_run(run);
        }
        let share =
            self.shares.entry(item.provider().map_or(FEED, |provider| provider.id)).or_default();
        (share.provider, share.has_left) = (item.provider().cloned(), false);
        share.bytes += item.bytes();
        self.bytes += item.bytes();
        share.items.push_back(Arc::new(item.into_stored()));
    }

    /// Lets go of one item or share. Returns false if only the newest item is left.
    fn evict(&mut self, tally: &mut Tally) -> bool {
        let Some((id, share)) = self.victim().and_then(|id| Some((id, self.shares.get_mut(&id)?)))
        else {
            return false;
        };
        let is_all_that_is_left = share.items.len() == 1 && share.bytes == self.bytes;
        if is_all_that_is_left {
            return false;
        }
        let Some(item) = share.items.pop_front() else {
            self.bytes -= share.bytes;
            share.provider.iter().for_each(|provider| self.backdrop.forget(provider));
            return self.shares.remove(&id).is_some();
        };
        share.bytes -= item.bytes();
        self.bytes -= item.bytes();
        self.backdrop.absorb(&item);
        if let Item::Run(run) = &*item {
            tally.of(&run.provider).overwritten += run.summary.events;
        }
        true
    }

    /// The largest share, so that a chatty provider pays for itself. But programs that have ended may
    /// keep only half of the buffer, or in time they would squeeze out the living.
    fn victim(&self) -> Option<u32> {
        let (largest, _) = self.shares.iter().max_by_key(|(_, share)| share.bytes)?;
        let mut departed =
            self.shares.iter().filter(|(id, share)| share.has_left && *id != largest);
        let crowds =
            departed.clone().map(|(_, share)| share.bytes).sum::<usize>() > self.capacity / 2;
        Some(*departed.next().filter(|_| crowds).map_or(largest, |(oldest, _)| oldest))
    }
}

/// The contents of a [`Ring`] at one moment, to be written on a sink's thread.
pub struct Snapshot {
    writer: TraceWriter,
    items: Vec<Arc<Item<'static>>>,
}

impl Snapshot {
    /// Adds an instant from tracing itself, such as the trigger that asked for the snapshot.
    pub fn note(&mut self, pid: u64, time_ns: u64, name: &str, arguments: &[Argument]) {
        // Only an absurdly long argument can fail, and then the snapshot is still worth having.
        let _ = self.writer.write_note(pid, time_ns, name, arguments);
    }

    pub(crate) fn write(
        mut self,
        mut put: impl FnMut(&[u64]) -> Result<(), OutputError>,
    ) -> Result<(), OutputError> {
        let mut batch = self.writer.take(Vec::new());
        put(&batch)?;
        for item in self.items {
            item.write(&mut self.writer);
            if self.writer.pending_bytes() >= SNAPSHOT_BATCH_BYTES {
                batch = self.writer.take(batch);
                put(&batch)?;
            }
        }
        put(&self.writer.take(batch))
    }
}
