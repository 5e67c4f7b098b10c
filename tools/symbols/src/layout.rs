//! What a binary's headers say: where its code is, and what identifies it.

use crate::files::{Elf, with_elf};
use fxtrace_format::stacks::DebugLink;
use object::{Object, ObjectSection, ObjectSegment, SegmentFlags};
use std::fs::File;
use std::ops::Range;

/// The sections whose stubs jump to other binaries' functions.
const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// Executable bytes of a file.
pub struct Segment {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

/// All addresses are those of the binary's own tables, not of a process.
pub struct Layout {
    pub build_id: Vec<u8>,
    pub debug_link: Option<DebugLink>,
    pub code: Vec<Segment>,
    pub plt: Vec<Range<u64>>,
    pub entry: u64,
    pub is_32_bit: bool,
    pub has_dwarf: bool,
}

impl Layout {
    /// `None` if the file is not ELF.
    pub fn read(file: &File) -> Option<Self> {
        with_elf(file, |elf| {
            let link = elf.gnu_debuglink().ok().flatten();
            let plt = PLT_SECTIONS.iter().filter_map(|name| elf.section_by_name(name));
            Some(Self {
                build_id: build_id(elf),
                debug_link: link.map(|(name, crc32)| DebugLink {
                    name: String::from_utf8_lossy(name).into_owned(),
                    crc32,
                }),
                code: executable_segments(elf),
                plt: plt.map(|it| it.address()..it.address().saturating_add(it.size())).collect(),
                entry: elf.entry(),
                is_32_bit: !elf.is_64(),
                has_dwarf: elf.has_debug_symbols(),
            })
        })
    }

    /// The address of the code at `file_offset`.
    pub fn address_at(&self, file_offset: u64) -> Option<u64> {
        self.code.iter().find_map(|Segment { addresses, file_offset: start }| {
            let address = addresses.start.checked_add(file_offset.checked_sub(*start)?)?;
            addresses.contains(&address).then_some(address)
        })
    }

    /// Where the code at `address` is in the file.
    pub fn file_offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.code.iter().find(|segment| segment.addresses.contains(&address))?;
        segment.file_offset.checked_add(address - segment.addresses.start)
    }

    pub fn is_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|section| section.contains(&address))
    }
}

/// The GNU build id, or nothing.
pub fn build_id(elf: &Elf) -> Vec<u8> {
    elf.build_id().ok().flatten().unwrap_or_default().to_vec()
}

fn executable_segments(elf: &Elf) -> Vec<Segment> {
    let is_executable =
        |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
    let segments = elf.segments().filter(|segment| is_executable(segment.flags()));
    let segments = segments.map(|segment| {
        let (start, (file_offset, bytes)) = (segment.address(), segment.file_range());
        Segment { addresses: start..start.saturating_add(bytes), file_offset }
    });
    segments.collect()
}
