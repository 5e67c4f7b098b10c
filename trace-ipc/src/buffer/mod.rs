//! The memory that a provider shares with a manager: one sparse, sealed memfd.
//!
//! ```text
//! header | slot states | descriptors | drop counts | mailboxes | names | chunks
//! \________________________ Control ________________________/
//! ```
//!
//! Each writer owns one *chunk* at a time, appends events to it ([`chunk`]) and publishes their
//! length. The manager may read up to that length at any moment, so nobody flushes, and a process that
//! dies loses nothing. [`handover`] says how chunks change hands, and [`names`] how strings are
//! defined. Only touched pages take memory, and the provider maps names and chunks as it needs them.
//!
//! Either side may be dead or hostile. Everything here is atomic or is copied before it is used.
#![allow(unsafe_code)]

pub mod chunk;
pub mod handover;
pub mod mailbox;
pub mod names;
mod sync;

use chunk::CHUNK_WORDS;
use fxtrace_format::record::MAX_STRING_INDEX;
use handover::{Descriptor, Queue, Slots};
use mailbox::Mailbox;
use names::NAMES_WORDS;
use std::cell::UnsafeCell;
use sync::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

/// How many chunks there are, for live writers and for what the manager has not read yet.
pub const SLOTS: usize = 8192;

/// The most recordings on one provider. Their ids differ modulo this number.
pub const MAX_RECORDINGS: usize = 64;

/// Whose events were dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dropped {
    /// Those of the category with this index, or of an unknown one if it is 0.
    Category(u16),
    /// Those addressed to this recording.
    Addressed(u32),
}

/// Why a provider could not write an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// As much as the recordings allow was awaiting the manager.
    BufferFull,
    /// A signal handler or an allocator wrote the event in the middle of another.
    Reentered,
    /// The thread had [`chunk::MAX_DEPTH`] spans open.
    TooDeep,
    /// Live threads and tracks held every chunk.
    TooManyThreads,
    /// The provider could not map more of its buffer, or could not connect.
    NoMemory,
}

impl DropReason {
    const ALL: [Self; 5] =
        [Self::BufferFull, Self::Reentered, Self::TooDeep, Self::TooManyThreads, Self::NoMemory];
}

/// The fields that are not about one chunk. Flags are integers because a peer may store any bits.
#[repr(C, align(128))]
pub struct Header {
    /// From the manager: the most unread data, in [`handover::PAGE_WORDS`], before the buffer is full.
    pub backlog_limit: AtomicU32,
    /// From the manager: nonzero if writers wait for room instead of dropping.
    pub waits: AtomicU32,
    /// A futex that the manager advances when it frees a chunk, or holds them on purpose.
    pub progress: AtomicU32,
    /// From writers: nonzero if one sleeps on `progress`.
    pub has_waiters: AtomicU32,
    /// From the provider: nonzero if a thread reads its mailbox.
    pub has_thread: AtomicU32,
    /// From the provider: the switch under which it last gave back the address space of free chunks.
    pub trimmed_at_switch: AtomicU32,
    /// From the provider: how many of its forked children could not connect during a recording.
    pub lost_children: AtomicU32,
    /// From the provider: when it called `exit`, in ticks, or 0.
    pub exit_ticks: AtomicU64,
    names_words: AtomicU32,
    has_drops: AtomicU32,
    last_drop_ticks: AtomicU64,
    drops_by_reason: [AtomicU64; DropReason::ALL.len()],
}

/// The part of the memfd that a provider always maps.
#[repr(C)]
pub struct Control {
    /// The fields that are not about one chunk.
    pub header: Header,
    queue: Queue,
    addressed_drops: [AtomicU64; MAX_RECORDINGS],
    states: [AtomicU8; SLOTS],
    descriptors: [Descriptor; SLOTS],
    category_drops: [AtomicU64; MAX_STRING_INDEX as usize + 1],
    /// Holds [`ToManager`](crate::control::ToManager) messages.
    pub to_manager: Mailbox,
    /// Holds [`ToProvider`](crate::control::ToProvider) messages.
    pub to_provider: Mailbox,
}

/// Parts that are mapped alone start at multiples of the largest page size that Linux uses.
pub const PART_ALIGNMENT: usize = 64 << 10;

/// The whole memfd.
#[repr(C)]
pub struct SharedBuffer {
    control: Control,
    _padding: [AtomicU8; Self::NAMES_OFFSET - size_of::<Control>()],
    names: [AtomicU64; NAMES_WORDS],
    chunks: [Chunk; SLOTS],
}

/// Only page alignment is promised, which is all that `mmap` gives.
#[repr(C, align(4096))]
struct Chunk(UnsafeCell<[u64; CHUNK_WORDS]>);

// SAFETY: a chunk's words are reached only through raw pointers, as `handover` orders.
unsafe impl Sync for Chunk {}

impl SharedBuffer {
    /// The memfd's size.
    pub const BYTES: usize = size_of::<Self>();
    /// Where the names area starts.
    pub const NAMES_OFFSET: usize = size_of::<Control>().next_multiple_of(PART_ALIGNMENT);
    /// Where the first chunk starts.
    pub const CHUNKS_OFFSET: usize = std::mem::offset_of!(Self, chunks);

    /// The [`CHUNK_WORDS`] words of a chunk, which only its owner may write.
    #[inline]
    pub fn chunk(&self, slot: usize) -> *mut u64 {
        self.chunks[slot].0.get().cast()
    }

    /// Fills `copy` from a chunk, starting at word `from`. Panics if that passes the chunk's end.
    pub fn copy_chunk(&self, slot: usize, from: usize, copy: &mut [u64]) {
        assert!(from <= CHUNK_WORDS && copy.len() <= CHUNK_WORDS - from);
        // SAFETY: the range is inside the chunk. An honest writer never touches committed words again,
        // and a dishonest one can only change which integers are copied.
        unsafe { self.chunk(slot).add(from).copy_to_nonoverlapping(copy.as_mut_ptr(), copy.len()) }
    }

    /// Brings the names area up to date with `all`. See [`Control::publish_names_to`].
    pub fn publish_names(&self, all: &[u64]) {
        self.publish_names_to(&self.names, all);
    }

    /// The published words of the names area from word `from` on.
    pub fn copy_names(&self, from: usize) -> Vec<u64> {
        // Pairs with the store in `publish_names`.
        let published = (self.header.names_words.load(Acquire) as usize).min(NAMES_WORDS);
        let new = self.names.get(from..published).unwrap_or_default();
        new.iter().map(|word| word.load(Relaxed)).collect()
    }
}

impl std::ops::Deref for SharedBuffer {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Control {
    /// The chunks' states.
    #[inline]
    pub fn slots(&self) -> Slots<'_> {
        Slots { queue: &self.queue, states: &self.states, descriptors: &self.descriptors }
    }

    /// Brings `area`, a mapping of the names area, up to date with `all`, which only grows. One thread
    /// calls it at a time.
    pub fn publish_names_to(&self, area: &[AtomicU64], all: &[u64]) {
        let published = self.header.names_words.load(Relaxed) as usize;
        for (shared, word) in area.iter().zip(all).skip(published) {
            shared.store(*word, Relaxed);
        }
        // Pairs with the load in `copy_names`.
        self.header.names_words.store(all.len() as u32, Release);
    }

    /// Counts events that were not written.
    pub fn count_drops(&self, whose: Dropped, reason: DropReason, count: u64, ticks: u64) {
        self.drop_counter(whose).fetch_add(count, Relaxed);
        self.header.drops_by_reason[reason as usize].fetch_add(count, Relaxed);
        self.header.last_drop_ticks.store(ticks, Relaxed);
        // Pairs with the swap in `take_last_drop`. A plain store would hide other threads' counts.
        self.header.has_drops.swap(1, Release);
    }

    /// The time of the latest drop and the commonest reason, if there have been drops since the last call.
    pub fn take_last_drop(&self) -> Option<(u64, DropReason)> {
        // Pairs with the swap in `count_drops`.
        if self.header.has_drops.swap(0, Acquire) == 0 {
            return None;
        }
        let counts = self.header.drops_by_reason.each_ref().map(|count| count.swap(0, Relaxed));
        // A count may have been taken before its flag, and then the first reason is the likeliest.
        let reason = DropReason::ALL.into_iter().rev().max_by_key(|it| counts[*it as usize])?;
        Some((self.header.last_drop_ticks.load(Relaxed), reason))
    }

    /// How many were dropped since the last call.
    pub fn take_drops(&self, whose: Dropped) -> u64 {
        self.drop_counter(whose).swap(0, Relaxed)
    }

    fn drop_counter(&self, whose: Dropped) -> &AtomicU64 {
        match whose {
            Dropped::Category(index) => &self.category_drops[usize::from(index & MAX_STRING_INDEX)],
            Dropped::Addressed(id) => &self.addressed_drops[id as usize % MAX_RECORDINGS],
        }
    }
}
