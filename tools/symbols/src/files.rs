//! Opens and reads files that other processes chose and may change.

use object::{Object, ObjectSection, ReadCache};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// ELF files are read, not mapped, so that a file that shrinks gives an error and not a signal.
pub type Elf<'a> = object::File<'a, &'a ReadCache<&'a File>>;

pub fn with_elf<T>(file: &File, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    read(&Elf::parse(&ReadCache::new(file)).ok()?)
}

/// A section's contents, inflated if they are compressed. `None` if the section is absent or empty.
pub fn section_bytes(elf: &Elf, name: &str) -> Option<Vec<u8>> {
    let bytes = elf.section_by_name(name)?.uncompressed_data().ok()?;
    (!bytes.is_empty()).then(|| bytes.into_owned())
}

/// The bytes from `offset` up to the next zero.
pub fn c_string(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(bytes.get(offset..)?).ok()?.to_bytes())
}

/// The little-endian number at `offset`.
pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The little-endian number at `offset`.
pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The path by which this process can open `file` again, even if it has been deleted.
pub fn descriptor_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens a path that another process chose, unless it leads to a pipe, a device or the like.
pub fn open_regular(path: &Path, flags: OFlags) -> io::Result<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | flags, Mode::empty());
    let handle = File::from(handle?);
    match handle.metadata()?.is_file() {
        true => File::open(descriptor_path(&handle)),
        false => Err(io::ErrorKind::NotFound.into()),
    }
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
    pub inode: u64,
    pub bytes: u64,
    pub modified: (i64, i64),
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
