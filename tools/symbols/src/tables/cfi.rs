//! DWARF's call frame information: the unwind rules in `.eh_frame` or `.debug_frame`.

use super::row::Row;
use super::rule::Rule;
use crate::files::{Elf, section_bytes};
use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EndianSlice,
    LittleEndian, UnwindContext, UnwindSection,
};
use object::{Object, ObjectSection};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const EH_FRAME: &str = ".eh_frame";

struct Function {
    start: u64,
    bytes: u32,
    /// Where the function's entry is in the section.
    offset: u32,
}

/// One section of unwind rules.
pub struct FrameTable {
    bytes: Vec<u8>,
    is_eh_frame: bool,
    bases: BaseAddresses,
    /// Sorted by address.
    functions: Vec<Function>,
}

impl FrameTable {
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
        Self::load(elf, EH_FRAME)
    }

    pub fn debug_frame(elf: &Elf) -> Option<Self> {
        Self::load(elf, ".debug_frame")
    }

    fn load(elf: &Elf, name: &str) -> Option<Self> {
        let bytes = section_bytes(elf, name).filter(|_| elf.is_64())?;
        let start = |name| elf.section_by_name(name).map_or(0, |section| section.address());
        let bases = BaseAddresses::default()
            .set_eh_frame(start(EH_FRAME))
            .set_text(start(".text"))
            .set_got(start(".got"));
        let is_eh_frame = name == EH_FRAME;
        let functions = match is_eh_frame {
            true => list_functions(EhFrame::new(&bytes, LittleEndian), &bases),
            false => list_functions(DebugFrame::new(&bytes, LittleEndian), &bases),
        };
        Some(Self { bytes, is_eh_frame, bases, functions })
    }

    /// The first address of the function that has `address`.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.function_at(address)?.start)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        Some(self.row(address)?.rule())
    }

    /// The rules of every register at `address`.
    pub fn row(&self, address: u64) -> Option<Row<'_>> {
        match self.is_eh_frame {
            true => self.row_in(EhFrame::new(&self.bytes, LittleEndian), address),
            false => self.row_in(DebugFrame::new(&self.bytes, LittleEndian), address),
        }
    }

    fn row_in<'a, S: UnwindSection<Bytes<'a>>>(&self, section: S, address: u64) -> Option<Row<'_>> {
        let offset = self.function_at(address)?.offset as usize;
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let rules = entry.unwind_info_for_address(&section, &self.bases, &mut context, address);
        Some(Row {
            rules: rules.ok()?.clone(),
            return_address: entry.cie().return_address_register(),
            returns_from_signal: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
            section: &self.bytes,
        })
    }

    fn function_at(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after]
            .last()
            .filter(|function| address - function.start < function.bytes.into())
    }
}

fn list_functions<'a, S: UnwindSection<Bytes<'a>>>(
    section: S,
    bases: &BaseAddresses,
) -> Vec<Function> {
    let (mut entries, mut functions) = (section.entries(bases), Vec::new());
    // Neighbouring functions nearly always share their common entry, so it is parsed once.
    let mut last: Option<(S::Offset, CommonInformationEntry<Bytes>)> = None;
    let mut common_entry = |section: &S, bases: &BaseAddresses, offset: S::Offset| match &last {
        Some((last_offset, entry)) if *last_offset == offset => Ok(entry.clone()),
        _ => Ok(last.insert((offset, section.cie_from_offset(bases, offset)?)).1.clone()),
    };
    while let Ok(Some(entry)) = entries.next() {
        // A linker leaves the entries of the functions that it dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(&mut common_entry)
            && function.initial_address() != 0
        {
            functions.push(Function {
                start: function.initial_address(),
                bytes: function.len().try_into().unwrap_or(u32::MAX),
                offset: function.offset() as u32,
            });
        }
    }
    functions.sort_unstable_by_key(|function| (function.start, function.bytes));
    functions.shrink_to_fit();
    functions
}
