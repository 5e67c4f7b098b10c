//! A provider's buffer, written word by word, so that a test can put anything in it.

use fxtrace_format::categories::Level;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef};
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use fxtrace_forwarder::MappedBuffer;
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::buffer::chunk::{CHUNK_WORDS, FIRST_SERIAL, WRITER, end_event, next_serial};
use fxtrace_ipc::buffer::handover::Owner;
use fxtrace_ipc::buffer::names::{Entry, Role};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

/// The indexes of the categories called `c2` and `c3`. Every index up to [`STRINGS`] is such a one.
pub const CATEGORIES: [u16; 2] = [2, 3];
pub const STRINGS: u16 = 40;

pub struct MockBuffer {
    pub memfd: File,
    pub shared: MappedBuffer,
}

impl MockBuffer {
    pub fn new() -> Self {
        let memfd = File::from(
            memfd_create("mock", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap(),
        );
        memfd.set_len(SharedBuffer::BYTES as u64).unwrap();
        fcntl_add_seals(&memfd, SealFlags::SHRINK).unwrap();
        let shared = MappedBuffer::new(memfd.as_fd()).unwrap();
        let mut names = Vec::new();
        let texts = (2..=STRINGS).map(|index| format!("c{index}"));
        for text in [OWN_CATEGORY.to_owned()].into_iter().chain(texts) {
            Entry { role: Role::Category(Level::Always), text: text.as_bytes() }.write(&mut names);
        }
        shared.publish_names(&names);
        Self { memfd, shared }
    }

    /// Where a chunk starts in the memfd.
    pub fn chunk_offset(&self, slot: usize) -> usize {
        self.shared.chunk(slot).addr() - std::ptr::from_ref(&*self.shared).addr()
    }

    pub fn overwrite(&self, offset: usize, words: &[u64]) {
        self.memfd.write_all_at(as_bytes(words), offset as u64).unwrap();
    }
}

/// One thread's end of a [`MockBuffer`].
pub struct MockWriter<'a> {
    buffer: &'a MockBuffer,
    pub owner: Owner,
    slot: Option<usize>,
    used: usize,
}

impl<'a> MockWriter<'a> {
    pub fn new(buffer: &'a MockBuffer, writer: u32, tid: u32) -> Self {
        let owner = Owner { writer, tid, recording: 0, first_serial: FIRST_SERIAL };
        Self { buffer, owner, slot: None, used: 0 }
    }

    /// Commits `words`, in a new chunk if they do not fit this one.
    pub fn append(&mut self, words: &[u64]) {
        if self.used + words.len() > CHUNK_WORDS {
            self.hand_over(false);
        }
        let start = self.buffer.chunk_offset(self.slot());
        self.buffer.overwrite(start + self.used * WORD_BYTES, words);
        self.used += words.len();
        self.commit(self.used as u32);
    }

    /// States the chunk's length, truly or not.
    pub fn commit(&mut self, words: u32) {
        self.buffer.shared.slots().descriptors[self.slot()].commit(words);
    }

    /// Appends `begins` begin records, and returns the serial of the first.
    pub fn begin(&mut self, words: &[u64], begins: usize) -> u32 {
        self.append(words);
        let first = self.owner.first_serial;
        self.owner.first_serial = (0..begins).fold(first, |serial, _| next_serial(serial));
        first
    }

    pub fn hand_over(&mut self, is_last: bool) {
        self.buffer.shared.slots().hand_over(self.slot(), self.used, is_last);
        (self.slot, self.used) = (None, 0);
    }

    pub fn slot(&mut self) -> usize {
        let slots = self.buffer.shared.slots();
        *self.slot.get_or_insert_with(|| {
            // A mock that scribbles over the states may find none free.
            let slot = slots.claim(u32::MAX).slot.unwrap_or(0);
            slots.open(slot, self.owner);
            slot
        })
    }
}

/// An event as a chunk holds it, named like its category.
pub fn event(kind: EventKind, time_ns: u64, category: u16, arguments: &[Argument]) -> Vec<u64> {
    let (writer, category) = (ThreadRef::Index(WRITER), StringRef::Index(category));
    let event = Event::new(kind, time_ns, writer, category, category);
    encode(Event { arguments: Arguments::new(arguments), ..event })
}

pub fn end(serial: u32, time_ns: u64) -> Vec<u64> {
    encode(end_event(serial, time_ns))
}

pub fn encode(event: Event) -> Vec<u64> {
    let mut words = Vec::new();
    event.write(&mut words);
    words
}
