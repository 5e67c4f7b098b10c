//! The code that a process has mapped, from `/proc`.

use crate::record::{FileId, MappedCode};
pub use fxtrace_ipc::procfs::*;

/// The executable entries in the text of a `maps` file.
pub fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = MappedCode<'_>> {
    maps_entries(maps).filter(|entry| entry.is_executable).map(|entry| MappedCode {
        range: entry.range,
        file_offset: entry.file_offset,
        file: FileId::Inode(entry.inode),
        path: entry.path,
    })
}
