//! Keeps the bytes of debug files in memory while parsed DWARF points into them.
#![allow(unsafe_code)]

use crate::files::{Elf, Stamp};
use elsa::FrozenVec;
use gimli::{EndianSlice, LittleEndian, SectionId};
use memmap2::{Mmap, MmapOptions};
use object::{CompressionFormat, Object, ObjectSection, ReadCache};
use std::fs::File;
use std::io;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
/// Gives a section of one file, by its id and whether the file is split DWARF.
pub type Sections<'a, 'f> = &'f dyn Fn(SectionId, bool) -> Result<Bytes<'a>, String>;

/// Sections up to this size are read. Larger ones are mapped, since lookups touch little of them.
const MAX_READ_BYTES: u64 = 4 << 20;

/// The sections that say nothing of functions or lines, and so need not be inflated. A `.dwp` file's
/// index refers to every section, so split DWARF is loaded whole.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

#[derive(Default)]
pub struct Images {
    copies: FrozenVec<Vec<u8>>,
    maps: FrozenVec<Box<(Mmap, File, Stamp)>>,
}

impl Images {
    /// Hands `load` the file's headers, and a way to get its sections.
    pub fn load<'a, T>(
        &'a self,
        file: &File,
        load: impl FnOnce(&Elf, Sections<'a, '_>) -> Result<T, String>,
    ) -> Result<T, String> {
        let cache = ReadCache::new(file);
        let elf = Elf::parse(&cache).map_err(|error| error.to_string())?;
        load(&elf, &|id, is_split| self.section(&elf, file, id, is_split))
    }

    /// False if a mapped file was written over. Reading past its new end would raise `SIGBUS`.
    pub fn are_intact(&self) -> bool {
        self.maps.iter().all(|(_, file, stamp)| stamp.matches(file))
    }

    /// A section, inflated if it is compressed with zlib or zstd. Split DWARF has names of its own.
    fn section(
        &self,
        elf: &Elf,
        file: &File,
        id: SectionId,
        is_split: bool,
    ) -> Result<Bytes<'_>, String> {
        let name =
            if is_split { id.dwo_name() } else { (!UNUSED.contains(&id)).then(|| id.name()) };
        let Some(section) = name.and_then(|it| elf.section_by_name(it)) else {
            return Ok(EndianSlice::new(&[], LittleEndian));
        };
        let explain = |error: &dyn std::fmt::Display| format!("{}: {error}", id.name());
        let stored = section.compressed_file_range().map_err(|error| explain(&error))?;
        let bytes = if stored.format == CompressionFormat::None
            && stored.compressed_size > MAX_READ_BYTES
        {
            self.map(file, stored.offset, stored.compressed_size)
                .map_err(|error| explain(&error))?
        } else {
            let bytes = section.uncompressed_data().map_err(|error| explain(&error))?;
            self.copies.push_get(bytes.into_owned())
        };
        Ok(EndianSlice::new(bytes, LittleEndian))
    }

    fn map(&self, file: &File, offset: u64, length: u64) -> io::Result<&[u8]> {
        let stamp = Stamp::of(file).filter(|stamp| offset.saturating_add(length) <= stamp.bytes);
        let stamp = stamp.ok_or(io::ErrorKind::UnexpectedEof)?;
        // SAFETY: another process could change the file. The bytes are parsed as untrusted, and
        // `are_intact` is checked before each lookup, which leaves only a change during a lookup.
        let map = unsafe { MmapOptions::new().offset(offset).len(length as usize).map(file) }?;
        Ok(&self.maps.push_get(Box::new((map, file.try_clone()?, stamp))).0)
    }
}
