//! The manager's mapping of a provider's buffer.
#![allow(unsafe_code)]

use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::buffer::chunk::CHUNK_WORDS;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

/// A mapped [`SharedBuffer`].
pub struct MappedBuffer(MmapRaw);

impl MappedBuffer {
    /// Maps `memfd`. The caller has checked its size and seals, or its owner could raise SIGBUS here.
    pub fn new(memfd: BorrowedFd) -> io::Result<Self> {
        Self::keep(MmapOptions::new().len(SharedBuffer::BYTES).map_raw(memfd.as_raw_fd())?)
    }

    /// An empty buffer, to stand in for that of a provider that has not connected yet.
    pub fn empty() -> io::Result<Self> {
        Self::keep(MmapOptions::new().len(SharedBuffer::BYTES).no_reserve_swap().map_anon()?.into())
    }

    fn keep(mapping: MmapRaw) -> io::Result<Self> {
        // A core dump would fill the holes.
        mapping.advise(Advice::DontDump)?;
        Ok(Self(mapping))
    }

    /// Gives back the memory of the free chunks from slot `first` on.
    pub fn free_memory(&self, first: usize) {
        let (slots, chunk_bytes) = (self.slots(), CHUNK_WORDS * size_of::<u64>());
        for slot in (first..slots.high_water()).filter(|slot| slots.try_claim(*slot)) {
            let offset = SharedBuffer::CHUNKS_OFFSET + slot * chunk_bytes;
            // SAFETY: the chunk is claimed, so nobody uses it, and no reference points into a chunk.
            let _ = unsafe {
                self.0.unchecked_advise_range(UncheckedAdvice::Remove, offset, chunk_bytes)
            };
            slots.release(slot);
        }
    }
}

impl Deref for MappedBuffer {
    type Target = SharedBuffer;

    fn deref(&self) -> &SharedBuffer {
        // SAFETY: the mapping is page-aligned and of that size. Any bits are a valid `SharedBuffer`,
        // and all of it is atomic or in cells, so a peer may change it.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
