//! A provider's *page*: the small file by which a manager finds the provider and instructs it.
//!
//! ```text
//! head | hello | instructions of even generations | of odd ones | the first names
//! ```
//!
//! The provider writes the file once, maps it read-only and closes it. Its `flock` lasts as long as the
//! mapping, so a page that can be locked belongs to a program that has exited or called `exec`, unless
//! it is on overlayfs. Only the manager writes to it afterwards, with `pwrite`, so that a full disk cannot
//! fault either side.
//!
//! The page is in the runtime folder. Where that cannot be written, it is a memfd.

use crate::hello::MAX_HELLO_BYTES;
use crate::instructions::MAX_INSTRUCTION_BYTES;
use arrayvec::{ArrayString, ArrayVec};
use rustix::fs::{FlockOperation, flock};
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*, fence};

/// The size of the file.
pub const PAGE_BYTES: usize = size_of::<Page>();

/// How many bytes of the provider's names the page has room for.
pub const PAGE_NAME_BYTES: usize = 24 << 10;

/// The name of a memfd that stands in for a page that could not be created in the runtime folder.
pub const FALLBACK_MEMFD: &str = "fxtrace-page";

/// The switch of a page that no manager can find any more. The provider creates another.
pub const REGISTER_AGAIN: u32 = 0xffff_fffc;

/// Marks a file as a page of this version.
const MAGIC: u32 = u32::from_le_bytes([b'f', b'x', b'p', crate::PROTOCOL_VERSION as u8]);

/// The first words of a page.
#[repr(C)]
pub struct Head {
    /// What call sites test. It is 0 while they have nothing to do, and otherwise a multiple of 4 that
    /// changes with the instructions.
    pub switch: AtomicU32,
    /// How often instructions have been written.
    generation: AtomicU32,
    /// A futex that the manager advances to wake the SDK's thread, if there is one.
    pub wakeups: AtomicU32,
    seccomp_filters: AtomicU32,
    hello_bytes: AtomicU32,
    name_bytes: AtomicU32,
    magic: AtomicU32,
}

#[repr(C)]
struct InstructionArea {
    length: AtomicU32,
    bytes: [AtomicU8; MAX_INSTRUCTION_BYTES],
}

/// The whole file, as the provider maps it.
#[repr(C)]
pub struct Page {
    /// The first words.
    pub head: Head,
    hello: [AtomicU8; (8 << 10) - size_of::<Head>()],
    /// The manager fills one while the provider may be reading the other.
    instructions: [InstructionArea; 2],
    names: [AtomicU8; PAGE_NAME_BYTES],
}

impl Page {
    /// The generation of the latest instructions, or 0 before the first.
    pub fn generation(&self) -> u32 {
        let generation = self.head.generation.load(Relaxed);
        // Pairs with the order of the writes in `PageFile::instruct`. Only relaxed loads are promised
        // to work on read-only memory.
        fence(Acquire);
        generation
    }

    /// Copies the latest instructions, and returns their generation.
    pub fn copy_instructions(&self, copy: &mut ArrayVec<u8, MAX_INSTRUCTION_BYTES>) -> u32 {
        loop {
            copy.clear();
            let generation @ 1.. = self.generation() else { return 0 };
            let area = &self.instructions[generation as usize % 2];
            let bytes = area.bytes.iter().take(area.length.load(Relaxed) as usize);
            bytes.for_each(|byte| copy.push(byte.load(Relaxed)));
            // Keeps the copy before the check. The manager reuses an area two generations later.
            fence(Acquire);
            if self.generation() == generation {
                return generation;
            }
        }
    }
}

/// The name of the file of the page with this id. The pid lets others skip living providers cheaply.
pub fn file_name(pid: u32, page_id: u64) -> ArrayString<32> {
    let mut name = ArrayString::new();
    let _ = write!(name, "{pid}-{page_id}");
    name
}

/// The pid and the id in a page's file name.
pub fn parse_file_name(name: &[u8]) -> Option<(u32, u64)> {
    let (pid, page_id) = str::from_utf8(name).ok()?.split_once('-')?;
    Some((pid.parse().ok()?, page_id.parse().ok()?))
}

/// The words of a [`Head`], read from a file or from a provider's memory.
#[derive(Clone, Copy, Debug)]
pub struct HeadCopy {
    /// See [`Head::switch`].
    pub switch: u32,
    /// How many seccomp filters the process had at `init`. They have let the SDK's calls through.
    pub seccomp_filters: u32,
    generation: u32,
    wakeups: u32,
    hello_bytes: u32,
    name_bytes: u32,
}

impl HeadCopy {
    /// Reads the head at `offset`, unless it is not that of a whole page of this version.
    pub fn read(file: &File, offset: u64) -> Option<Self> {
        let mut bytes = [0; size_of::<Head>()];
        file.read_exact_at(&mut bytes, offset).ok()?;
        let word = |at: usize| u32::from_ne_bytes(bytes.as_chunks().0[at / 4]);
        (word(offset_of!(Head, magic)) == MAGIC).then(|| Self {
            switch: word(offset_of!(Head, switch)),
            seccomp_filters: word(offset_of!(Head, seccomp_filters)),
            generation: word(offset_of!(Head, generation)),
            wakeups: word(offset_of!(Head, wakeups)),
            hello_bytes: word(offset_of!(Head, hello_bytes)).min(MAX_HELLO_BYTES as u32),
            name_bytes: word(offset_of!(Head, name_bytes)).min(PAGE_NAME_BYTES as u32),
        })
    }
}

/// An open page.
pub struct PageFile {
    file: File,
    head: HeadCopy,
}

impl PageFile {
    /// Provider: fills a new, locked file of [`PAGE_BYTES`]. `names` ends with a whole entry.
    pub fn fill(file: File, seccomp_filters: u32, hello: &[u8], names: &[u8]) -> io::Result<Self> {
        let (hello_bytes, name_bytes) = (hello.len() as u32, names.len() as u32);
        file.write_all_at(hello, offset_of!(Page, hello) as u64)?;
        file.write_all_at(names, offset_of!(Page, names) as u64)?;
        let (switch, generation, wakeups) = (0, 0, 0);
        let head =
            HeadCopy { switch, seccomp_filters, generation, wakeups, hello_bytes, name_bytes };
        Ok(Self { file, head })
    }

    /// Provider: marks the page as whole. No manager takes it before.
    pub fn publish(&self) -> io::Result<()> {
        let HeadCopy { seccomp_filters, hello_bytes, name_bytes, .. } = self.head;
        let last_words = [seccomp_filters, hello_bytes, name_bytes, MAGIC].map(u32::to_ne_bytes);
        self.file.write_all_at(last_words.as_flattened(), offset_of!(Head, seccomp_filters) as u64)
    }

    /// Manager: takes a file that a provider has filled.
    pub fn open(file: File) -> Option<Self> {
        HeadCopy::read(&file, 0).map(|head| Self { file, head })
    }

    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The head, as last read or written.
    pub fn head(&self) -> HeadCopy {
        self.head
    }

    /// The encoded hello.
    pub fn hello(&self) -> io::Result<Vec<u8>> {
        self.read(offset_of!(Page, hello), self.head.hello_bytes)
    }

    /// The start of the provider's names, in the layout of [`crate::buffer::names`].
    pub fn names(&self) -> io::Result<Vec<u8>> {
        self.read(offset_of!(Page, names), self.head.name_bytes)
    }

    /// Replaces the instructions. If `alerts_call_sites`, the provider reads them at its next event.
    pub fn instruct(&mut self, instructions: &[u8], alerts_call_sites: bool) -> io::Result<()> {
        // Staying below 2^29 keeps the switch from being 0 or `REGISTER_AGAIN`, and the parity going.
        let generation = self.head.generation % (1 << 28) + 1;
        let area =
            offset_of!(Page, instructions) + generation as usize % 2 * size_of::<InstructionArea>();
        self.write_word(area, instructions.len() as u32)?;
        self.file.write_all_at(instructions, (area + offset_of!(InstructionArea, bytes)) as u64)?;
        self.write_word(offset_of!(Head, generation), generation)?;
        self.head.generation = generation;
        self.set_switch(if alerts_call_sites { generation << 2 } else { 0 })
    }

    /// Sets [`Head::switch`].
    pub fn set_switch(&mut self, switch: u32) -> io::Result<()> {
        self.head.switch = switch;
        self.write_word(offset_of!(Head, switch), switch)
    }

    /// Advances [`Head::wakeups`], before the futex is woken.
    pub fn count_wakeup(&mut self) -> io::Result<()> {
        self.head.wakeups = self.head.wakeups.wrapping_add(1);
        self.write_word(offset_of!(Head, wakeups), self.head.wakeups)
    }

    fn write_word(&self, offset: usize, word: u32) -> io::Result<()> {
        self.file.write_all_at(&word.to_ne_bytes(), offset as u64)
    }

    fn read(&self, offset: usize, length: u32) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset as u64).map(|()| bytes)
    }
}

/// Takes a page's lock, which fails for as long as its provider's program runs.
pub fn try_lock(page: &File) -> bool {
    flock(page, FlockOperation::NonBlockingLockExclusive).is_ok()
}
