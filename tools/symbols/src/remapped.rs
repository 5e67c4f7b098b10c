//! Recognises a binary's code in anonymous memory.
//!
//! To get huge pages, programs such as node and MySQL copy their code to anonymous memory at the
//! same addresses. The kernel then no longer says which file the code is from.

use crate::binaries::Binaries;
use crate::binary::Binary;
use crate::files::u64_at;
use crate::mapped_code::{FileId, MappedCode};
use crate::mapping::Mapping;
use fxtrace_ipc::procfs::maps_entries;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const COMPARED_BYTES: usize = 256;

/// The part of `range` that would be in `neighbour`'s segment if that segment were still mapped whole.
pub fn continuation(neighbour: &Mapping, range: Range<u64>) -> Option<Mapping> {
    let inside = neighbour.range.start.midpoint(neighbour.range.end);
    let edges = [inside, neighbour.range.start, neighbour.range.end - 1];
    let bias = edges.iter().find_map(|edge| Some(edge.wrapping_sub(neighbour.locate(*edge)?.1)))?;
    code_in(neighbour.binary.as_ref()?, bias, &range)
}

/// The part of `range` that has the program's own code. This is for a process that moved its code
/// before it was looked at, so that only its entry point shows where the program was loaded.
pub fn executable_part(
    pid: u32,
    range: &Range<u64>,
    binaries: &mut Binaries,
    time_ns: u64,
) -> Option<Mapping> {
    let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let (path, maps) = (path.as_os_str().as_bytes(), fs::read(format!("/proc/{pid}/maps")).ok()?);
    let data = maps_entries(&maps).find(|entry| entry.path == path)?;
    let data =
        MappedCode { range: data.range, file_offset: 0, file: FileId::Inode(data.inode), path };
    let binary = binaries.binary(pid, &data, time_ns)?;
    let values = fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let entry = values.chunks(16).find(|pair| u64_at(pair, 0) == Some(libc::AT_ENTRY))?;
    let bias = u64_at(entry, 8)?.wrapping_sub(binary.layout()?.entry);
    code_in(&binary, bias, range)
}

/// The code that lies in `range`, if `binary` was loaded `bias` above its own addresses.
fn code_in(binary: &Arc<Binary>, bias: u64, range: &Range<u64>) -> Option<Mapping> {
    let layout = binary.layout()?;
    layout.code.iter().find_map(|segment| {
        let start = segment.addresses.start.wrapping_add(bias).max(range.start);
        let end = segment.addresses.end.wrapping_add(bias).min(range.end);
        let file_offset =
            layout.file_offset_of(start.wrapping_sub(bias)).filter(|_| start < end)?;
        Some(Mapping { range: start..end, file_offset, binary: Some(binary.clone()) })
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
