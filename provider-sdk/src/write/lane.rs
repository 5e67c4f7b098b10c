//! One writer's place in one backend's buffer: the only code that stores into chunks.
#![allow(unsafe_code)]

use crate::backend::{Claimed, gate};
use fxtrace_format::record::{ArgumentList, Event, EventKind, MAX_STRING_BYTES};
use fxtrace_format::words::{WORD_BYTES, WordSink, as_bytes};
use fxtrace_ipc::buffer::Control;
use fxtrace_ipc::buffer::chunk::{
    CHUNK_WORDS, END_WORDS, FIRST_SERIAL, MAX_DEPTH, OPEN_WORDS, end_event, next_serial,
};
use fxtrace_ipc::buffer::handover::{Descriptor, NAME_BYTES, Owner};
use std::cell::Cell;
use std::ptr;

/// The largest event. Within it every string is within FXT's limits too.
pub(super) const MAX_EVENT_WORDS: usize = MAX_STRING_BYTES / WORD_BYTES;

/// Up to this many words are copied faster one by one.
const FEW_WORDS: usize = 24;
/// How far past an event the cache lines are asked for.
const AHEAD_WORDS: usize = 128;

/// Invariant: if `used` is below [`CHUNK_WORDS`], this lane owns the chunk that `words` and
/// `descriptor` point to, in a mapping that stays while it does. The buffer behind that mapping may be
/// replaced, which the lane sees from the descriptor.
///
/// The counters are kept apart. Side by side, the compiler updates two with one wide load, which stalls
/// behind the narrow store of the previous event.
#[repr(C)]
pub(super) struct Lane {
    used: Cell<u32>,
    words: Cell<*mut u64>,
    next_serial: Cell<u32>,
    descriptor: Cell<*const Descriptor>,
    depth: Cell<u32>,
    slot: Cell<Option<(&'static Control, usize)>>,
}

// SAFETY: the pointers are into shared memory that belongs to no thread.
unsafe impl Send for Lane {}

impl Lane {
    pub const fn new() -> Self {
        Self {
            words: Cell::new(ptr::null_mut()),
            descriptor: Cell::new(ptr::null()),
            used: Cell::new(CHUNK_WORDS as u32),
            next_serial: Cell::new(FIRST_SERIAL),
            depth: Cell::new(0),
            slot: Cell::new(None),
        }
    }

    /// Writes any event but an end, if there is room. Returns a begin's serial, and 0 for the others.
    #[inline(always)]
    pub fn write(&self, event: &Event<impl ArgumentList>) -> Option<u32> {
        let is_begin = event.kind == EventKind::Begin;
        if (is_begin && !self.can_nest()) || !self.append(None, event, OPEN_WORDS) {
            return None;
        }
        if !is_begin {
            return Some(0);
        }
        self.depth.set(self.depth.get() + 1);
        Some(self.take_serial())
    }

    /// Ends a span. Thanks to the chunk's reserve this fails only if the lane has no chunk.
    #[inline(always)]
    pub fn end(&self, serial: u32, ticks: u64) -> bool {
        self.close(&end_event(serial, ticks), CHUNK_WORDS)
    }

    /// Writes an end that has arguments, if there is room.
    pub fn end_with_arguments(&self, end: &Event) -> bool {
        self.close(end, OPEN_WORDS)
    }

    /// Ends a span and begins another, if there is room for both.
    #[inline(always)]
    pub fn next(&self, ending: u32, begin: &Event) -> Option<u32> {
        self.append(Some(ending), begin, OPEN_WORDS).then(|| self.take_serial())
    }

    /// Counts a span as ended, whether or not its end could be written.
    #[inline(always)]
    pub fn abandon_span(&self) {
        // A C caller may end a span twice.
        self.depth.set(self.depth.get().saturating_sub(1));
    }

    #[inline(always)]
    pub fn can_nest(&self) -> bool {
        self.depth.get() < MAX_DEPTH
    }

    pub fn has_room(&self, words: usize) -> bool {
        self.used.get() as usize + words <= OPEN_WORDS
            && self
                .slot
                .get()
                .is_some_and(|(control, slot)| control.slots().descriptors[slot].is_open())
    }

    /// Hands over the current chunk, if any, and goes on in the claimed `slot`.
    pub fn move_to(&self, claimed: Claimed, owner: Owner, name: &[u8; NAME_BYTES]) {
        let Claimed { control, slot, words, ref pass, .. } = claimed;
        self.give_up_chunk(false, pass);
        let descriptor = &control.slots().descriptors[slot];
        descriptor.set_name(name);
        control.slots().open(slot, Owner { first_serial: self.next_serial.get(), ..owner });
        self.words.set(words);
        self.descriptor.set(descriptor);
        self.slot.set(Some((control, slot)));
        self.used.set(0);
    }

    pub fn rename(&self, name: &[u8; NAME_BYTES]) {
        if let Some((control, slot)) = self.slot.get() {
            control.slots().descriptors[slot].set_name(name);
        }
    }

    /// Gives the chunk to the manager, as the last of a writer that has ended.
    pub fn finish(&self) {
        if self.depth.get() > 0 {
            // No span has serial 0. The manager skips this end, and stops the open spans at its time.
            self.append(None, &end_event(0, crate::clock::now()), CHUNK_WORDS);
        }
        if let Some(pass) = self.slot.get().and_then(|_| gate::enter()) {
            self.give_up_chunk(true, &pass);
        }
    }

    fn give_up_chunk(&self, is_last: bool, _: &gate::Pass) {
        let used = self.used.get() as usize;
        if let Some((control, slot)) = self.forget_chunk() {
            match control.slots().descriptors[slot].is_open() {
                true => control.slots().hand_over(slot, used, is_last),
                false => control.slots().release(slot),
            }
        }
    }

    /// Stops using the chunk without a word to anyone, as a forked child must.
    pub fn forget_chunk(&self) -> Option<(&'static Control, usize)> {
        self.used.set(CHUNK_WORDS as u32);
        self.slot.take()
    }

    #[inline(always)]
    fn take_serial(&self) -> u32 {
        self.next_serial.replace(next_serial(self.next_serial.get()))
    }

    #[inline(always)]
    fn close(&self, end: &Event, limit: usize) -> bool {
        let written = self.append(None, end, limit);
        if written {
            self.abandon_span();
        }
        written
    }

    /// Stores and commits `event`, after the end of span `ending` at the same time, unless that would
    /// pass word `limit` of the chunk.
    #[inline(always)]
    fn append(&self, ending: Option<u32>, event: &Event<impl ArgumentList>, limit: usize) -> bool {
        let words = ending.map_or(0, |_| END_WORDS) + event.words();
        let start = self.used.get() as usize;
        if words > MAX_EVENT_WORDS || start + words > limit.min(CHUNK_WORDS) {
            return false;
        }
        // SAFETY: an event has at least two words, so `start` is below the chunk's size and the lane
        // owns a chunk. `Event::write` stores exactly `Event::words` words, which fit.
        unsafe {
            if !(*self.descriptor.get()).is_open() {
                return false;
            }
            let mut sink = ChunkSink(self.words.get().add(start));
            sink.prepare_ahead(words);
            if let Some(serial) = ending {
                end_event(serial, event.timestamp).write(&mut sink);
            }
            event.write(&mut sink);
            self.used.set((start + words) as u32);
            (*self.descriptor.get()).commit((start + words) as u32);
        }
        true
    }
}

/// Made only by [`Lane::append`], which has checked the room.
struct ChunkSink(*mut u64);

impl ChunkSink {
    /// Takes back as many cache lines as an event of `words` will use up. The manager read them last, and
    /// where it runs on a distant core, taking each only when it is written more than doubles an event's cost.
    #[inline(always)]
    fn prepare_ahead(&self, words: usize) {
        const LINE_WORDS: usize = 8;
        // Most events need only this, even where the compiler does not know their length.
        prefetch_ahead_of(self.0);
        if words > LINE_WORDS {
            let later = (LINE_WORDS..words.min(AHEAD_WORDS)).step_by(LINE_WORDS);
            later.for_each(|at| prefetch_ahead_of(self.0.wrapping_add(at)));
        }
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn prefetch_ahead_of(address: *mut u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and CPUs without this one take it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{} + {}]", in(reg) address, const AHEAD_WORDS * WORD_BYTES, options(nostack, readonly, preserves_flags));
    }
}

impl WordSink for ChunkSink {
    #[inline(always)]
    fn word(&mut self, word: u64) {
        // SAFETY: see the type.
        unsafe {
            self.0.write(word);
            self.0 = self.0.add(1);
        }
    }

    /// `memcpy`'s wide loads would wait for those stores to reach the cache.
    #[inline(always)]
    fn recent_words(&mut self, words: &[u64]) {
        if words.len() > FEW_WORDS {
            return self.words(as_bytes(words).as_chunks().0);
        }
        // SAFETY: each is a reference. Being volatile keeps the loads from being merged.
        words.iter().for_each(|word| self.word(unsafe { ptr::read_volatile(word) }));
    }

    #[inline(always)]
    fn words(&mut self, words: &[[u8; WORD_BYTES]]) {
        // SAFETY: see the type. No reference points into a chunk, so the two cannot overlap.
        unsafe {
            self.0.cast::<[u8; WORD_BYTES]>().copy_from_nonoverlapping(words.as_ptr(), words.len());
            self.0 = self.0.add(words.len());
        }
    }
}
