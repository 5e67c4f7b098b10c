//! What the kernel says about a range of executable memory.

use fxtrace_ipc::procfs::maps_entries;
use std::ops::Range;

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedCode<'a> {
    /// The addresses.
    pub range: Range<u64>,
    /// Where the range starts in the file.
    pub file_offset: u64,
    /// What tells that file from a replacement.
    pub file: FileId<'a>,
    /// The file's path as the process sees it, or a name such as `[vdso]`.
    pub path: &'a [u8],
}

/// What identifies a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId<'a> {
    /// The GNU build id, or its first 20 bytes.
    BuildId(&'a [u8]),
    /// The inode number. The device is left out: overlayfs and btrfs report another one to `stat`.
    Inode(u64),
}

impl<'a> MappedCode<'a> {
    /// The executable entries in the text of a `/proc/PID/maps` file.
    pub fn in_maps(maps: &'a [u8]) -> impl Iterator<Item = Self> {
        maps_entries(maps).filter(|entry| entry.is_executable).map(|entry| Self {
            range: entry.range,
            file_offset: entry.file_offset,
            file: FileId::Inode(entry.inode),
            path: entry.path,
        })
    }
}
