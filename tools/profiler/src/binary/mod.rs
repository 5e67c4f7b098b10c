//! The files behind mapped code.

mod registry;

pub use registry::Registry;

use crate::record::FileId;
use crate::unwind::UnwindTables;
use fxtrace_format::stacks::Module;
use object::{Object, ObjectSegment, ReadCache, SegmentFlags};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// ELF files are read, not mapped, so that one that shrinks under us is an error and not a signal.
pub type Elf<'a> = object::File<'a, &'a ReadCache<&'a File>>;

pub fn with_elf<T>(file: &File, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    read(&Elf::parse(&ReadCache::new(file)).ok()?)
}

/// The path by which this process can open `file` again, even if it has been deleted.
pub fn descriptor_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens a path that another process chose, unless it leads to a pipe, a device or the like.
pub fn open_regular(path: &Path, flags: OFlags) -> Option<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | flags, Mode::empty());
    let handle = File::from(handle.ok()?);
    handle.metadata().ok().filter(Metadata::is_file)?;
    File::open(descriptor_path(&handle)).ok()
}

/// A file in memory with what `contents` gives.
pub fn private_copy(mut contents: impl io::Read) -> Option<File> {
    let mut copy =
        File::from(rustix::fs::memfd_create("fxtrace-binary", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut contents, &mut copy).ok()?;
    Some(copy)
}

/// Tells a file from a replacement, and from itself after it was written over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    pub bytes: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let file = file.metadata().ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Self { device: file.dev(), inode: file.ino(), bytes: file.size(), modified })
    }

    pub fn matches(self, file: &File) -> bool {
        Self::of(file) == Some(self)
    }
}

/// An executable or a shared library.
pub struct Binary {
    /// Never used again in this profiler.
    pub id: u64,
    pub module: Arc<Module>,
    /// `None` if the file was not found, or is not ELF.
    contents: Option<Contents>,
    tables: OnceLock<Option<UnwindTables>>,
}

/// The file offsets of an executable segment, and its first address.
type Segment = (Range<u64>, u64);

struct Contents {
    segments: Vec<Segment>,
    stamp: Stamp,
    /// Kept open if descriptors allow, so that deleting the file does no harm.
    held: Option<File>,
    /// Where else to look for the file.
    paths: Vec<PathBuf>,
    /// The root folder of a process that mapped it.
    root: PathBuf,
}

impl Binary {
    pub fn is_readable(&self) -> bool {
        self.contents.is_some()
    }

    pub fn is_file(&self, file: FileId) -> bool {
        self.contents.as_ref().is_some_and(|contents| match file {
            FileId::BuildId(id) => self.module.build_id.starts_with(id),
            FileId::Inode(inode) => contents.stamp.inode == inode,
        })
    }

    /// The address of the code at `file_offset`, or that offset if the file's layout is unknown.
    pub fn address_at(&self, file_offset: u64) -> u64 {
        let mut segments = self.contents.iter().flat_map(|contents| &contents.segments);
        match segments.find(|(offsets, _)| offsets.contains(&file_offset)) {
            Some((offsets, address)) => address.wrapping_add(file_offset - offsets.start),
            None => file_offset,
        }
    }

    /// Opens the file, if it still is what was mapped.
    pub fn open(&self) -> Option<(File, Stamp)> {
        let contents = self.contents.as_ref()?;
        let paths = contents.held.iter().map(descriptor_path).chain(contents.paths.iter().cloned());
        let mut files = paths.filter_map(|path| open_regular(&path, OFlags::empty()));
        Some((files.find(|file| contents.stamp.matches(file))?, contents.stamp))
    }

    /// The root folder of a process that mapped it, which is there while that process lives.
    pub fn root(&self) -> Option<&Path> {
        Some(&self.contents.as_ref()?.root)
    }

    /// Loaded at first use, since most mapped code is never sampled.
    pub fn tables(&self) -> Option<&UnwindTables> {
        let load = || {
            let (file, stamp) = self.open()?;
            with_elf(&file, |elf| UnwindTables::load(self.id, elf)).filter(|_| stamp.matches(&file))
        };
        self.tables.get_or_init(load).as_ref()
    }
}

fn executable_segments(elf: &Elf) -> Vec<Segment> {
    let is_executable =
        |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
    let segments = elf.segments().filter(|segment| is_executable(segment.flags()));
    let place = |(offset, bytes): (u64, u64)| offset..offset.saturating_add(bytes);
    segments.map(|segment| (place(segment.file_range()), segment.address())).collect()
}
