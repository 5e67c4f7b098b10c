//! The provider's view of a shared buffer. It takes address space only for the parts in use, since a
//! program may run under `ulimit -v` or call `mlockall`.
#![allow(unsafe_code)]

use super::gate::{self, Pass};
use crate::os::memory::{Backing, READ_WRITE, Region};
use fxtrace_ipc::buffer::chunk::CHUNK_WORDS;
use fxtrace_ipc::buffer::names::NAMES_WORDS;
use fxtrace_ipc::buffer::{Control, PART_ALIGNMENT, SLOTS, SharedBuffer};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;

/// The part of the names area that is always mapped. It holds about 2,000 names.
pub(crate) const FIRST_NAME_WORDS: usize = PART_ALIGNMENT / size_of::<u64>();

/// Chunks are mapped in segments of 1 MiB.
const SEGMENT_SLOTS: usize = 16;
const SEGMENTS: usize = SLOTS / SEGMENT_SLOTS;
type Segment = [[u64; CHUNK_WORDS]; SEGMENT_SLOTS];

pub(super) struct BufferMapping {
    /// Never unmapped.
    control: Region<Control>,
    first_names: Region<[AtomicU64; FIRST_NAME_WORDS]>,
    all_names: Region<[AtomicU64; NAMES_WORDS]>,
    /// The first is never unmapped, and nor is one that holds a writer's chunk.
    segments: [Region<Segment>; SEGMENTS],
}

impl BufferMapping {
    pub const fn new() -> Self {
        let (control, first_names, all_names) = (Region::new(), Region::new(), Region::new());
        Self { control, first_names, all_names, segments: [const { Region::new() }; _] }
    }

    pub fn control(&self) -> Option<&'static Control> {
        // SAFETY: an address is that of a whole `Control`, which is all atomic, and is never unmapped.
        unsafe { self.control.address().as_ref() }
    }

    /// As much of the names area as is mapped.
    pub fn names(&self) -> &[AtomicU64] {
        // SAFETY: as for `control`.
        let (all, first) =
            unsafe { (self.all_names.address().as_ref(), self.first_names.address().as_ref()) };
        all.map(|all| &all[..]).or(first.map(|first| &first[..])).unwrap_or_default()
    }

    /// Maps the whole names area. The first part must be a shared mapping.
    pub fn map_all_names(&self) -> bool {
        let first = self.first_names.address().cast();
        // SAFETY: the area is atomic, starts where its first part does, and that part is never unmapped.
        !self.all_names.address().is_null()
            || unsafe { self.all_names.map_following(first, 0) }.is_ok()
    }

    /// The words of a claimed slot's chunk. If they are not mapped yet they are now, if `may_map`.
    pub fn chunk(&self, slot: usize, may_map: bool, _: &Pass) -> Option<*mut u64> {
        let segments = &self.segments[..=slot / SEGMENT_SLOTS];
        let last = segments.last()?;
        if last.address().is_null() && may_map {
            for pair in segments.windows(2).filter(|pair| pair[1].address().is_null()) {
                // SAFETY: the file has every segment, and the pass keeps the previous one mapped.
                unsafe { pair[1].map_following(pair[0].address().cast(), size_of::<Segment>()) }
                    .ok()?;
            }
        }
        let first_word = Some(last.address().cast::<u64>()).filter(|address| !address.is_null())?;
        Some(first_word.wrapping_add(slot % SEGMENT_SLOTS * CHUNK_WORDS))
    }

    /// Puts `memfd`, or else private zeros, in place of the buffer. The caller holds the string table.
    ///
    /// Other threads may be in the middle of an event. So each keeps its slot, at the same address, until
    /// it finds that the slot is no longer open. `has_writers` is false if no such thread can exist.
    pub fn replace(
        &self,
        memfd: Option<BorrowedFd>,
        needs_all_names: bool,
        has_writers: bool,
    ) -> io::Result<()> {
        let closed = gate::close();
        let held = self.unmap_unheld(has_writers, &closed);

        let at = |offset| memfd.map_or(Backing::Zeros, |memfd| Backing::Shared(memfd, offset));
        // SAFETY: the memfd is sealed at the size of a `SharedBuffer`, whose parts these are.
        unsafe {
            self.control.map(at(0), READ_WRITE)?;
            if let Some(new) = self.control() {
                let is_held =
                    |slot: &usize| held[slot / SEGMENT_SLOTS] >> (slot % SEGMENT_SLOTS) & 1 != 0;
                (0..SLOTS).filter(is_held).for_each(|slot| new.slots().reserve(slot));
            }
            self.first_names.map(at(SharedBuffer::NAMES_OFFSET), READ_WRITE)?;
            if needs_all_names || !self.all_names.address().is_null() {
                self.all_names.map(at(SharedBuffer::NAMES_OFFSET), READ_WRITE)?;
            }
            for at_segment in (0..SEGMENTS).filter(|at| *at == 0 || held[*at] != 0) {
                let offset = SharedBuffer::CHUNKS_OFFSET + at_segment * size_of::<Segment>();
                self.segments[at_segment].map(at(offset), READ_WRITE)?;
            }
        }
        Ok(())
    }

    /// Gives back the address space of the segments in which no writer holds a chunk. The caller holds
    /// the string table.
    pub fn shrink(&self) {
        self.unmap_unheld(true, &gate::close());
    }

    /// Returns a bit for each slot that a writer holds, by segment.
    fn unmap_unheld(&self, has_writers: bool, _closed: &Pass) -> [u16; SEGMENTS] {
        let control = self.control().filter(|_| has_writers);
        std::array::from_fn(|at| {
            if self.segments[at].address().is_null() {
                return 0;
            }
            let is_held = |nth: &usize| {
                control.is_some_and(|it| it.slots().is_held(at * SEGMENT_SLOTS + nth))
            };
            let held = (0..SEGMENT_SLOTS).filter(is_held).map(|nth| 1 << nth).sum();
            if at > 0 && held == 0 {
                // SAFETY: no writer holds a chunk there, and none can claim one while the gate is closed.
                unsafe { self.segments[at].unmap() };
            }
            held
        })
    }
}

/// The process's own copy of the names area, which outlives every buffer. It grows as theirs does.
pub(crate) struct PrivateNames {
    first: [u64; FIRST_NAME_WORDS],
    all: Region<[u64; NAMES_WORDS]>,
}

impl PrivateNames {
    pub const fn new() -> Self {
        Self { first: [0; _], all: Region::new() }
    }

    pub fn is_whole(&self) -> bool {
        !self.all.address().is_null()
    }

    /// Makes room for the whole area, without the allocator, which may be traced.
    pub fn grow(&mut self) -> bool {
        // SAFETY: zeros are valid words, and they are reached only through `self`.
        let Some(all) = (unsafe {
            self.all.map(Backing::Zeros, READ_WRITE).ok().and_then(|()| self.all.address().as_mut())
        }) else {
            return false;
        };
        all[..FIRST_NAME_WORDS].copy_from_slice(&self.first);
        true
    }

    pub fn get(&self) -> &[u64] {
        // SAFETY: the mapping belongs to `self`, and is never removed.
        unsafe { self.all.address().as_ref() }.map_or(&self.first, |all| all)
    }

    pub fn get_mut(&mut self) -> &mut [u64] {
        // SAFETY: as above.
        unsafe { self.all.address().as_mut() }.map_or(&mut self.first, |all| all)
    }
}
