//! The manager's mapping of a provider's buffer.
#![allow(unsafe_code)]

use fxtrace_ipc::buffer::SharedBuffer;
use memmap2::{Advice, MmapOptions, MmapRaw};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

/// A mapped [`SharedBuffer`].
pub struct MappedBuffer(MmapRaw);

impl MappedBuffer {
    /// Maps `memfd`. The caller has checked its size and seals, or its owner could raise SIGBUS here.
    pub fn new(memfd: BorrowedFd) -> io::Result<Self> {
        let mapping = MmapOptions::new().len(SharedBuffer::BYTES).map_raw(memfd.as_raw_fd())?;
        // A core dump would fill the holes.
        mapping.advise(Advice::DontDump)?;
        Ok(Self(mapping))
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
