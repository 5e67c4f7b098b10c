//! Recognises a binary's code in anonymous memory.
//!
//! To get huge pages, programs such as node and MySQL copy their code to anonymous memory at the
//! same addresses. The kernel then no longer says which file the code is from.

use crate::binaries::Binaries;
use crate::mapped_code::{FileId, MappedCode};
use crate::mapping::Mapping;
use fxtrace_ipc::procfs::maps_entries;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

const COMPARED_BYTES: usize = 256;

/// The part of `range` that would be in `neighbour`'s segment if that segment were still mapped whole.
pub fn continuation(neighbour: &Mapping, range: Range<u64>) -> Option<Mapping> {
    let inside = neighbour.range.start.midpoint(neighbour.range.end);
    let edges = [inside, neighbour.range.start, neighbour.range.end - 1];
    let bias = edges.iter().find_map(|edge| Some(edge.wrapping_sub(neighbour.locate(*edge)?.1)))?;
    code_in(neighbour, bias, &range)
}

/// The part of `range` that has the program's own code. This is for a process that moved its code
/// before it was looked at, so that only its other mappings show where the program was loaded.
pub fn executable_part(
    pid: u32,
    range: &Range<u64>,
    binaries: &mut Binaries,
    time_ns: u64,
) -> Option<Mapping> {
    let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let (path, maps) = (path.as_os_str().as_bytes(), fs::read(format!("/proc/{pid}/maps")).ok()?);
    let first = maps_entries(&maps).find(|entry| entry.path == path && entry.file_offset == 0)?;
    let headers =
        MappedCode { range: first.range, file_offset: 0, file: FileId::Inode(first.inode), path };
    let binary = binaries.binary(pid, &headers, time_ns)?;
    let bias = headers.range.start.wrapping_sub(binary.layout()?.base);
    code_in(&Mapping { range: headers.range, file_offset: 0, binary: Some(binary) }, bias, range)
}

/// The code that lies in `range`, if the binary of `mapping` was loaded `bias` above its own addresses.
fn code_in(mapping: &Mapping, bias: u64, range: &Range<u64>) -> Option<Mapping> {
    let layout = mapping.binary.as_ref()?.layout()?;
    layout.code.iter().find_map(|segment| {
        let start = segment.addresses.start.wrapping_add(bias).max(range.start);
        let end = segment.addresses.end.wrapping_add(bias).min(range.end);
        let file_offset =
            layout.file_offset_of(start.wrapping_sub(bias)).filter(|_| start < end)?;
        Some(Mapping { range: start..end, file_offset, binary: mapping.binary.clone() })
    })
}

/// Whether the process has the binary's code in the middle of `mapping`.
pub fn memory_matches_file(pid: u32, mapping: &Mapping) -> bool {
    let address = mapping.range.start.midpoint(mapping.range.end);
    let length = COMPARED_BYTES.min((mapping.range.end - address) as usize);
    let mut in_memory = vec![0; length];
    let memory = File::open(format!("/proc/{pid}/mem"));
    let in_file =
        mapping.locate(address).and_then(|(binary, at)| binary.code::<COMPARED_BYTES>(at));
    memory.and_then(|memory| memory.read_exact_at(&mut in_memory, address)).is_ok()
        && in_file.is_some_and(|in_file| in_file.starts_with(&in_memory))
}
