//! Keeps a recording in memory until it is saved: the circular and oneshot modes.

use crate::earlier_state::EarlierState;
use crate::item::{Item, Loss, Note, PendingLosses};
use crate::output::OutputError;
use crate::select;
use crate::tally::{DropCause, Tally};
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Completeness, Missing, Origin};
use fxtrace_format::record::Argument;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::Provider;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// The key of the consumer's feed among the providers.
const FEED: u32 = 0;
const SNAPSHOT_BATCH_BYTES: usize = 1 << 20;

/// What a full [`Ring`] does with new events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Evicts the oldest events of whichever provider holds the most.
    Overwrite,
    /// Counts the new events as dropped.
    Refuse,
}

/// The part of the buffer that one provider's items take.
#[derive(Default)]
struct Share {
    provider: Option<Arc<Provider>>,
    items: VecDeque<Arc<Item<'static>>>,
    bytes: usize,
    has_left: bool,
    has_evicted: bool,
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
    earlier: EarlierState,
    /// The time of the latest record that was stored.
    last_ns: u64,
    /// What the recording lacks. These notes never leave the buffer.
    missing: Vec<Arc<Missing>>,
    /// What held at the last snapshot or stop.
    closing_notes: Vec<Note>,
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
            earlier: EarlierState::default(),
            last_ns: 0,
            missing: Vec::new(),
            closing_notes: Vec::new(),
        }
    }

    pub(crate) fn snapshot(&self, origin: Origin) -> Snapshot {
        let mut items: Vec<_> = self.earlier.items().into_iter().map(Arc::new).collect();
        items.extend(self.shares.values().flat_map(|share| &share.items).cloned());
        // A full buffer's trace ends where it filled. A later time would stretch its open spans.
        let refused =
            self.refused.iter().map(|loss| Loss { time_ns: self.last_ns, ..loss.clone() });
        items.extend(refused.map(|loss| Arc::new(Item::Loss(loss))));
        let mut writer = TraceWriter::new(Some(&origin));
        writer.write_completeness(Completeness::Growing);
        let oldest = self.shares.values().filter_map(|share| share.items.front());
        let is_wrapped = self.shares.values().any(|share| share.has_evicted);
        let first_ns = oldest.map(|item| item.last_ns()).min().filter(|_| is_wrapped).unwrap_or(0);
        for missing in self.missing.iter().filter(|it| it.until_ns.is_none_or(|ns| ns >= first_ns))
        {
            writer.write_missing(
                missing,
                if self.last_ns == 0 { origin.boottime_ns } else { self.last_ns },
            );
        }
        if !self.is_full {
            items.extend(self.closing_notes.iter().map(|note| Arc::new(Item::Note(note.clone()))));
        }
        Snapshot { writer, items }
    }

    pub(crate) fn set_closing_notes(&mut self, notes: Vec<Note>) {
        self.closing_notes = notes;
    }

    pub(crate) fn clear(&mut self) {
        let mut missing = std::mem::take(&mut self.missing);
        missing.retain(|missing| missing.until_ns.is_none());
        *self = Self { missing, ..Self::new(self.capacity, self.when_full) };
    }

    pub(crate) fn push(&mut self, item: Item, tally: &mut Tally) {
        if let Item::Note(Note::Missing(missing, _)) = item {
            return self.missing.push(missing);
        }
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
        let cause = DropCause::RecordingBufferFull;
        let loss = match item {
            Item::Run(run) => {
                let kept = select::prefix(&run, if was_full { 0 } else { room / WORD_BYTES });
                let count = run.summary.events - kept.summary.events.min(run.summary.events);
                if !kept.records.is_empty() {
                    self.store(Item::Run(kept), tally);
                }
                tally.add_dropped(&run.provider, cause, count);
                Loss { provider: run.provider, time_ns: run.summary.last_ns, count, cause }
            }
            Item::Loss(loss) => loss,
            Item::Feed(_) | Item::Note(_) => return,
        };
        self.refused.add(loss);
    }

    /// Whether the buffer has begun to refuse events.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Says that a provider will write no more.
    pub(crate) fn dismiss(&mut self, provider: &Provider) {
        if let Some(share) = self.shares.get_mut(&provider.id) {
            // The provider's strings now live on only for this buffer.
            share.bytes += provider.string_bytes();
            self.bytes += provider.string_bytes();
            share.has_left = true;
        }
    }

    fn store(&mut self, item: Item, tally: &mut Tally) {
        if let Item::Run(run) = &item {
            tally.of(&run.provider).add_run(run);
        }
        self.last_ns = self.last_ns.max(item.last_ns());
        let share =
            self.shares.entry(item.provider().map_or(FEED, |provider| provider.id)).or_default();
        (share.provider, share.has_left) = (item.provider().cloned(), false);
        share.bytes += item.bytes();
        self.bytes += item.bytes();
        share.items.push_back(Arc::new(item.into_stored()));
    }

    /// Evicts one item or share. Returns false if only the newest item is left.
    fn evict(&mut self, tally: &mut Tally) -> bool {
        let Some((id, share)) =
            self.share_to_evict().and_then(|id| Some((id, self.shares.get_mut(&id)?)))
        else {
            return false;
        };
        let is_all_that_is_left = share.items.len() == 1 && share.bytes == self.bytes;
        if is_all_that_is_left {
            return false;
        }
        let Some(item) = share.items.pop_front() else {
            self.bytes -= share.bytes;
            share.provider.iter().for_each(|provider| self.earlier.forget(provider));
            return self.shares.remove(&id).is_some();
        };
        share.has_evicted = true;
        share.bytes -= item.bytes();
        self.bytes -= item.bytes();
        self.earlier.absorb(&item);
        if let Item::Run(run) = &*item {
            tally.of(&run.provider).overwritten += run.summary.events;
        }
        true
    }

    /// The largest share, so that a busy provider loses its own events. But programs that have ended may
    /// keep only half of the buffer, or in time they would leave no room for those that still run.
    fn share_to_evict(&self) -> Option<u32> {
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

    /// Gives `put` each batch, with the latest time so far.
    pub(crate) fn write(
        mut self,
        mut put: impl FnMut(&[u64], u64) -> Result<(), OutputError>,
    ) -> Result<(), OutputError> {
        let (mut batch, mut last_ns) = (self.writer.take(Vec::new()), 0);
        put(&batch, last_ns)?;
        for item in self.items {
            item.write(&mut self.writer);
            last_ns = last_ns.max(item.last_ns());
            if self.writer.pending_bytes() >= SNAPSHOT_BATCH_BYTES {
                batch = self.writer.take(batch);
                put(&batch, last_ns)?;
            }
        }
        self.writer.write_completeness(Completeness::Complete);
        put(&self.writer.take(batch), last_ns)
    }
}
