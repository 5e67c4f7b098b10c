//! Keeps the bytes of debug files in memory while parsed DWARF points into them.
#![allow(unsafe_code)]

use crate::files::Stamp;
use elsa::FrozenVec;
use gimli::{EndianSlice, LittleEndian, SectionId};
use memmap2::Mmap;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;

/// Files up to this size are read. Larger files are mapped, since lookups touch little of them.
const MAX_READ_BYTES: u64 = 16 << 20;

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
    pub fn open(&self, file: File) -> Result<object::File<'_>, String> {
        let stamp = Stamp::of(&file).ok_or("its size is unknown")?;
        let bytes = if stamp.bytes <= MAX_READ_BYTES {
            let mut bytes = vec![0; stamp.bytes as usize];
            file.read_exact_at(&mut bytes, 0).map_err(|error| error.to_string())?;
            self.copies.push_get(bytes)
        } else {
            // SAFETY: another process could change the file. The bytes are parsed as untrusted, and
            // `are_intact` is checked before each lookup, which leaves only a change during a lookup.
            let map = unsafe { Mmap::map(&file) }.map_err(|error| error.to_string())?;
            &self.maps.push_get(Box::new((map, file, stamp))).0
        };
        object::File::parse(bytes).map_err(|error| error.to_string())
    }

    /// False if a mapped file was written over. Reading past its new end would raise `SIGBUS`.
    pub fn are_intact(&self) -> bool {
        self.maps.iter().all(|(_, file, stamp)| stamp.matches(file))
    }

    /// A section, inflated if it is compressed with zlib or zstd. Split DWARF has names of its own.
    pub fn section<'a>(
        &'a self,
        file: &object::File<'a>,
        id: SectionId,
        is_split: bool,
    ) -> Result<Bytes<'a>, String> {
        let name =
            if is_split { id.dwo_name() } else { (!UNUSED.contains(&id)).then(|| id.name()) };
        let section = name.and_then(|it| file.section_by_name(it));
        let bytes = match section.map(|section| section.uncompressed_data()) {
            None => &[][..],
            Some(Ok(Cow::Borrowed(bytes))) => bytes,
            Some(Ok(Cow::Owned(bytes))) => self.copies.push_get(bytes),
            Some(Err(error)) => return Err(format!("{}: {error}", id.name())),
        };
        Ok(EndianSlice::new(bytes, LittleEndian))
    }
}
