//! How a chunk passes from a writer to the manager and back.
//!
//! ```text
//!        claim            open           hand_over          release
//! Free --------> Claimed ------> Owned ------------> Full ----------> Free
//!        writer          writer          writer            manager
//! ```
//!
//! The manager's one transition is one store, so it can be killed at any point.
//! Writers take the lowest free slot, which keeps the pages in use few and warm.

use super::sync::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

/// The unit in which unread data is measured: 4 KiB.
pub const PAGE_WORDS: usize = 512;

/// The longest name of a thread or track.
pub const NAME_BYTES: usize = 64;

const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const OWNED: u8 = 2;
/// The low bits hold the chunk's size in pages, so that a claim learns the backlog on its way.
const FULL: u8 = 0x80;

/// What writers share about all slots.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Queue {
    /// Numbers the chunks in the order in which they were opened.
    tickets: AtomicU64,
    /// One past the highest slot ever opened.
    high_water: AtomicU32,
}

/// Describes one chunk. It has cache lines of its own, since its writer stores to it at each event.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Descriptor {
    committed: AtomicU32,
    /// Zero in a slot that was [reserved](Slots::reserve) when the buffer replaced another.
    is_open: AtomicU32,
    is_last: AtomicU32,
    ticket: AtomicU64,
    writer: AtomicU32,
    tid: AtomicU32,
    recording: AtomicU32,
    first_serial: AtomicU32,
    name: [AtomicU64; NAME_BYTES / 8],
}

/// Who writes a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// Tells this thread or track from all others in the provider's life.
    pub writer: u32,
    /// The thread's id as it sees it, or 0 for a track.
    pub tid: u32,
    /// The one recording that the chunk is for, or 0 for all.
    pub recording: u32,
    /// The serial of the chunk's first begin.
    pub first_serial: u32,
}

impl Descriptor {
    /// Publishes the chunk's first `words` words.
    #[inline(always)]
    pub fn commit(&self, words: u32) {
        // Pairs with the load in `Slots::progress`.
        self.committed.store(words, Release);
    }

    /// Whether the manager can see this chunk. It cannot once the provider has replaced its buffer.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed) != 0
    }

    /// Sets the writer's name, padded with zeros.
    pub fn set_name(&self, name: &[u8; NAME_BYTES]) {
        for (shared, bytes) in self.name.iter().zip(name.as_chunks().0) {
            shared.store(u64::from_le_bytes(*bytes), Relaxed);
        }
    }

    /// The writer's name. It may be torn unless the chunk is full.
    pub fn name(&self) -> Vec<u8> {
        let bytes = self.name.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        bytes.take_while(|byte| *byte != 0).collect()
    }

    /// Who writes the chunk.
    pub fn owner(&self) -> Owner {
        Owner {
            writer: self.writer.load(Relaxed),
            tid: self.tid.load(Relaxed),
            recording: self.recording.load(Relaxed),
            first_serial: self.first_serial.load(Relaxed),
        }
    }
}

/// The result of [`Slots::claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The slot that the writer now holds, if it got one.
    pub slot: Option<usize>,
    /// How many unread pages it passed. With no slot and no backlog, live writers hold every chunk.
    pub backlog: u32,
}

/// How far a chunk has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// How many words may be read, says the provider.
    pub committed: usize,
    /// Whether the writer has let go of it.
    pub is_full: bool,
    /// Whether that writer has ended.
    pub is_last: bool,
}

/// The states of a buffer's chunks.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    /// What writers share.
    pub queue: &'a Queue,
    /// One state for each slot.
    pub states: &'a [AtomicU8],
    /// One descriptor for each slot.
    pub descriptors: &'a [Descriptor],
}

impl Slots<'_> {
    /// Writer: takes the lowest free slot, unless `backlog_limit` unread pages come before it.
    pub fn claim(&self, backlog_limit: u32) -> Claim {
        let mut backlog = 0;
        for (slot, state) in self.states.iter().enumerate() {
            match state.load(Relaxed) {
                FREE if self.try_claim(slot) => return Claim { slot: Some(slot), backlog },
                full @ FULL.. => backlog += u32::from(full & !FULL),
                _ => continue,
            }
            if backlog >= backlog_limit {
                break;
            }
        }
        Claim { slot: None, backlog }
    }

    /// Takes `slot` if it is free.
    pub fn try_claim(&self, slot: usize) -> bool {
        // Pairs with the store in `release`: the manager has finished reading.
        self.states[slot].compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
    }

    /// Provider: whether a writer holds `slot`, and so may store to its chunk at any moment.
    pub fn is_held(&self, slot: usize) -> bool {
        matches!(self.states[slot].load(Relaxed), CLAIMED | OWNED)
    }

    /// Provider: keeps `slot` of a new buffer for the writer that held it in the buffer before. That
    /// writer releases it when it next writes.
    pub fn reserve(&self, slot: usize) {
        self.states[slot].store(CLAIMED, Relaxed);
    }

    /// Writer: shows a claimed, empty chunk to the manager. Its previous one must be handed over.
    pub fn open(&self, slot: usize, owner: Owner) {
        let descriptor = &self.descriptors[slot];
        descriptor.committed.store(0, Relaxed);
        descriptor.is_open.store(1, Relaxed);
        descriptor.writer.store(owner.writer, Relaxed);
        descriptor.tid.store(owner.tid, Relaxed);
        descriptor.recording.store(owner.recording, Relaxed);
        descriptor.first_serial.store(owner.first_serial, Relaxed);
        self.queue.high_water.fetch_max(slot as u32 + 1, Relaxed);
        // Pairs with the load in `ticket_limit`: whoever counts this ticket sees the previous chunk full.
        descriptor.ticket.store(self.queue.tickets.fetch_add(1, Release), Relaxed);
        // Pairs with the load in `list`.
        self.states[slot].store(OWNED, Release);
    }

    /// Writer: lets go of a chunk that holds `words` committed words.
    pub fn hand_over(&self, slot: usize, words: usize, is_last: bool) {
        self.descriptors[slot].is_last.store(is_last.into(), Relaxed);
        // Pairs with the loads in `list` and `progress`.
        self.states[slot].store(FULL | words.div_ceil(PAGE_WORDS).max(1) as u8, Release);
    }

    /// One past the highest slot that has been used.
    pub fn high_water(&self) -> usize {
        (self.queue.high_water.load(Relaxed) as usize).min(self.states.len())
    }

    /// How many chunks have been opened so far.
    pub fn ticket_limit(&self) -> u64 {
        // Pairs with the increment in `open`.
        self.queue.tickets.load(Acquire)
    }

    /// Manager: fills `found` with the tickets and slots of the chunks below a [`Self::ticket_limit`],
    /// oldest first. Without the limit a writer's later chunk could be found and its earlier one missed.
    pub fn list(&self, ticket_limit: u64, found: &mut Vec<(u64, usize)>) {
        found.clear();
        for slot in 0..self.high_water() {
            // Pairs with the stores in `open` and `hand_over`.
            if self.states[slot].load(Acquire) >= OWNED {
                let ticket = self.descriptors[slot].ticket.load(Relaxed);
                found.extend((ticket < ticket_limit).then_some((ticket, slot)));
            }
        }
        found.sort_unstable();
    }

    /// Manager: about how many pages of full chunks await it.
    pub fn backlog(&self) -> u32 {
        let states = self.states[..self.high_water()].iter().map(|state| state.load(Relaxed));
        states.map(|state| u32::from(state.saturating_sub(FULL))).sum()
    }

    /// Manager: how far a listed chunk has been written.
    pub fn progress(&self, slot: usize) -> Progress {
        // Pairs with the store in `hand_over`. The state comes first, so a full chunk's length is final.
        let is_full = self.states[slot].load(Acquire) >= FULL;
        let descriptor = &self.descriptors[slot];
        // Pairs with the store in `Descriptor::commit`.
        let committed = descriptor.committed.load(Acquire) as usize;
        Progress { committed, is_full, is_last: is_full && descriptor.is_last.load(Relaxed) != 0 }
    }

    /// Frees a full chunk that has been read, or a claimed one that was never opened.
    pub fn release(&self, slot: usize) {
        // Pairs with the exchange in `try_claim`.
        self.states[slot].store(FREE, Release);
    }
}
