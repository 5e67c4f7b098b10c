//! The files behind mapped code.

use crate::files::{Elf, Stamp, descriptor_path, open_regular, with_elf};
use crate::mapped_code::FileId;
use crate::tables::UnwindTables;
use fxtrace_format::stacks::Module;
use object::{Object, ObjectSegment, SegmentFlags};
use rustix::fs::OFlags;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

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
pub type Segment = (Range<u64>, u64);

pub struct Contents {
    pub segments: Vec<Segment>,
    pub stamp: Stamp,
    /// Kept open if descriptors allow, so that deleting the file does no harm.
    pub held: Option<File>,
    /// Where else to look for the file.
    pub paths: Vec<PathBuf>,
    /// The root folder of a process that mapped it.
    pub root: PathBuf,
    pub debug_dirs: Arc<[PathBuf]>,
}

impl Binary {
    pub fn new(id: u64, module: Module, contents: Option<Contents>) -> Arc<Self> {
        Arc::new(Self { id, module: Arc::new(module), contents, tables: OnceLock::new() })
    }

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

    pub fn debug_dirs(&self) -> &[PathBuf] {
        self.contents.as_ref().map_or(&[], |contents| &contents.debug_dirs)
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

pub fn executable_segments(elf: &Elf) -> Vec<Segment> {
    let is_executable =
        |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
    let segments = elf.segments().filter(|segment| is_executable(segment.flags()));
    let place = |(offset, bytes): (u64, u64)| offset..offset.saturating_add(bytes);
    segments.map(|segment| (place(segment.file_range()), segment.address())).collect()
}
