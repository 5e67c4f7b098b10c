//! Keeps a recording in memory until it is saved: the circular and oneshot modes.
//!
//! A circular buffer compresses what it holds. That takes longer than reading a provider does, so it is
//! put off while the manager is behind. A flood is then stored as it is, and packed afterwards.

use crate::earlier_state::EarlierState;
use crate::item::{Item, Loss, Note, PendingLosses};
use crate::packed::Packer;
use crate::select;
use crate::share::{Share, Stored};
use crate::snapshot::Snapshot;
use crate::tally::{DropCause, Tally};
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Completeness, Missing, Origin};
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::Provider;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// The key of the consumer's feed among the providers.
const FEED: u32 = 0;
/// The size of a block before compression. A larger one would not stay in the cache.
const MAX_BLOCK_BYTES: usize = 256 << 10;
const MIN_BLOCK_BYTES: usize = 1 << 10;
/// Blocks are small enough that the items which wait to fill one take this part of the buffer at most.
const LOOSE_PART: usize = 16;
/// How much of a stored flood one call of [`Ring::catch_up`] packs: about a millisecond's work.
const CATCH_UP_BYTES: usize = 2 << 20;
/// Long enough for the manager to empty the providers' buffers, which must have room for the next delay.
const PAUSE_TICKS: u8 = 5;

/// What a full [`Ring`] does with new events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Evicts the oldest events of whichever provider holds the most.
    Overwrite,
    /// Counts the new events as dropped.
    Refuse,
}

/// How much a circular or oneshot buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferUse {
    /// How much of the buffer's size is taken.
    pub used_bytes: u64,
    /// Whether the buffer has overwritten or refused anything.
    pub is_full: bool,
    /// For how much of the recording the buffer has every program's events: the end of it if the buffer
    /// is circular, and else the beginning.
    pub covered_ms: u64,
}

/// A recording's buffer.
pub struct Ring {
    capacity: usize,
    when_full: WhenFull,
    bytes: usize,
    is_full: bool,
    /// By provider id, so the oldest provider comes first.
    shares: BTreeMap<u32, Share>,
    /// How many of the shares have providers that have left.
    departed: usize,
    packer: Packer,
    /// The shares that have enough loose items for a block.
    to_pack: VecDeque<u32>,
    /// How many bytes may be packed now. Each stored byte earns one, so no turn of the engine gets long.
    packing_credit: usize,
    /// For how many more ticks nothing is packed.
    paused_ticks: u8,
    /// The time of the latest record that was evicted.
    evicted_ns: Option<u64>,
    refused: PendingLosses,
    earlier: EarlierState,
    /// The time of the latest record that was stored.
    last_ns: u64,
    /// What the recording lacks. These notes never leave the buffer.
    missing: Vec<Arc<Missing>>,
    /// What held at the last snapshot or stop, and when that was.
    closing_notes: Vec<Note>,
    closed_ns: u64,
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
            departed: 0,
            packer: Packer::new(capacity),
            to_pack: VecDeque::new(),
            packing_credit: 0,
            paused_ticks: 0,
            evicted_ns: None,
            refused: PendingLosses::default(),
            earlier: EarlierState::default(),
            last_ns: 0,
            missing: Vec::new(),
            closing_notes: Vec::new(),
            closed_ns: 0,
        }
    }

    pub(crate) fn snapshot(&self, origin: Origin) -> Snapshot {
        let mut contents: Vec<_> = self.earlier.items().into_iter().map(Stored::from).collect();
        contents.extend(self.shares.values().flat_map(Share::contents));
        // A full buffer's trace ends where it filled. A later time would stretch its open spans.
        let refused =
            self.refused.iter().map(|loss| Loss { time_ns: self.last_ns, ..loss.clone() });
        contents.extend(refused.map(|loss| Item::Loss(loss).into()));
        let mut writer = TraceWriter::new(Some(&origin));
        writer.write_completeness(Completeness::Growing);
        let first_ns = self.shares.values().filter_map(Share::first_ns).min();
        let first_ns = self.evicted_ns.and(first_ns).unwrap_or(0);
        for missing in self.missing.iter().filter(|it| it.until_ns.is_none_or(|ns| ns >= first_ns))
        {
            writer.write_missing(
                missing,
                if self.last_ns == 0 { origin.boottime_ns } else { self.last_ns },
            );
        }
        if !self.is_full {
            contents.extend(self.closing_notes.iter().map(|note| Item::Note(note.clone()).into()));
        }
        Snapshot { writer, contents }
    }

    pub(crate) fn set_closing_notes(&mut self, notes: Vec<Note>, time_ns: u64) {
        (self.closing_notes, self.closed_ns) = (notes, time_ns);
    }

    /// `recorded` is how long the recording has run. `now_ns` is `None` if it has stopped.
    pub(crate) fn usage(&self, recorded: Duration, now_ns: Option<u64>) -> BufferUse {
        let since = |ns| Duration::from_nanos(now_ns.unwrap_or(self.closed_ns).saturating_sub(ns));
        let covered = match self.evicted_ns {
            Some(evicted_ns) => recorded.min(since(evicted_ns)),
            None if self.is_full => recorded.saturating_sub(since(self.last_ns)),
            None => recorded,
        };
        BufferUse {
            used_bytes: self.bytes as u64,
            is_full: self.is_full || self.evicted_ns.is_some(),
            covered_ms: covered.as_millis() as u64,
        }
    }

    /// Packs nothing for the next few ticks.
    pub(crate) fn put_off_packing(&mut self) {
        (self.paused_ticks, self.packing_credit) = (PAUSE_TICKS, 0);
    }

    /// Runs at each tick, and packs some of what was stored while the manager was behind.
    pub(crate) fn catch_up(&mut self) {
        self.paused_ticks = self.paused_ticks.saturating_sub(1);
        self.pack(CATCH_UP_BYTES);
    }

    pub(crate) fn is_caught_up(&self) -> bool {
        self.to_pack.is_empty() && self.paused_ticks == 0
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
            let bytes = item.bytes();
            self.store(item, tally);
            self.pack(bytes);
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
            let bytes = provider.string_bytes() + size_of::<(Share, Provider)>();
            share.charge(bytes);
            self.bytes += bytes;
            self.departed += usize::from(!std::mem::replace(&mut share.has_left, true));
            self.queue_for_packing(provider.id);
        }
    }

    fn store(&mut self, item: Item, tally: &mut Tally) {
        if let Item::Run(run) = &item {
            tally.of(&run.provider).add_run(run);
        }
        self.last_ns = self.last_ns.max(item.last_ns());
        let id = item.provider().map_or(FEED, |provider| provider.id);
        let share = self.shares.entry(id).or_default();
        share.provider = item.provider().cloned();
        self.departed -= usize::from(std::mem::take(&mut share.has_left));
        self.bytes += item.bytes();
        share.push(item.into_stored());
        self.queue_for_packing(id);
    }

    fn block_bytes(&self) -> usize {
        let writers = (self.shares.len() - self.departed).max(1);
        (self.capacity / LOOSE_PART / writers).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES)
    }

    fn queue_for_packing(&mut self, id: u32) {
        let block_bytes = self.block_bytes();
        let Some(share) = self.shares.get_mut(&id) else { return };
        let is_due =
            share.loose_bytes() >= if share.has_left { MIN_BLOCK_BYTES } else { block_bytes };
        if is_due && self.when_full == WhenFull::Overwrite && !share.is_queued {
            share.is_queued = true;
            self.to_pack.push_back(id);
        }
    }

    /// Packs the queued shares in turn, as far as `earned` more credit allows.
    fn pack(&mut self, earned: usize) {
        if self.paused_ticks > 0 {
            return;
        }
        let block_bytes = self.block_bytes();
        self.packing_credit = (self.packing_credit + earned).min(CATCH_UP_BYTES);
        while let Some(id) = self.to_pack.pop_front_if(|_| self.packing_credit >= block_bytes) {
            let Some(share) = self.shares.get_mut(&id) else { continue };
            share.is_queued = false;
            if share.loose_bytes() >= MIN_BLOCK_BYTES {
                self.bytes -= share.bytes();
                let packed_bytes = share.pack(&mut self.packer, block_bytes);
                self.bytes += share.bytes();
                self.packing_credit = self.packing_credit.saturating_sub(packed_bytes);
                self.queue_for_packing(id);
            }
        }
    }

    /// Evicts one block, item or share. Returns false if only the newest is left.
    fn evict(&mut self, tally: &mut Tally) -> bool {
        let Some((id, share)) =
            self.share_to_evict().and_then(|id| Some((id, self.shares.get_mut(&id)?)))
        else {
            return false;
        };
        let is_all_that_is_left = share.len() == 1 && share.bytes() == self.bytes;
        if is_all_that_is_left {
            return false;
        }
        self.bytes -= share.bytes();
        let had_any = share.evict(|item| {
            self.evicted_ns = self.evicted_ns.max(Some(item.last_ns()));
            self.earlier.absorb(item);
            if let Item::Run(run) = item {
                tally.of(&run.provider).overwritten += run.summary.events;
            }
        });
        if had_any {
            self.bytes += share.bytes();
        } else {
            self.departed -= usize::from(share.has_left);
            share.provider.iter().for_each(|provider| self.earlier.forget(provider));
            self.shares.remove(&id);
        }
        true
    }

    /// The largest share, so that a busy provider loses its own events. But programs that have ended may
    /// keep only half of the buffer, or in time they would leave no room for those that still run.
    fn share_to_evict(&self) -> Option<u32> {
        let (largest, _) = self.shares.iter().max_by_key(|(_, share)| share.bytes())?;
        let mut departed =
            self.shares.iter().filter(|(id, share)| share.has_left && *id != largest);
        let crowds =
            departed.clone().map(|(_, share)| share.bytes()).sum::<usize>() > self.capacity / 2;
        Some(*departed.next().filter(|_| crowds).map_or(largest, |(oldest, _)| oldest))
    }
}
