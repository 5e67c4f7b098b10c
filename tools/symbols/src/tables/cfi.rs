//! One binary's unwind tables.

use super::exact::Rules;
use crate::files::Elf;
use framehop::{ExplicitModuleSectionInfo, Unwinder};
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindSection,
};
use object::{Object, ObjectSection};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub type Framehop = framehop::UnwinderNative<Arc<[u8]>, framehop::MayAllocateDuringUnwind>;

/// The code at an entry point often has no unwind information, and is about this long.
const ENTRY_CODE_BYTES: u64 = 128;

/// A function that the tables describe.
pub struct Function {
    pub addresses: Range<u64>,
    pub returns_from_signal: bool,
    /// Where its entry is in the tables.
    offset: usize,
    is_unusual: OnceLock<bool>,
}

pub struct UnwindTables {
    /// Knows this binary alone, so mapping and unmapping never invalidate a cached rule.
    framehop: Framehop,
    /// Puts each binary at addresses of its own, by which the shared caches tell them apart.
    shift: u64,
    /// Sorted by address.
    functions: Vec<Function>,
    entry: u64,
    eh_frame: Option<Arc<[u8]>>,
    bases: BaseAddresses,
}

impl UnwindTables {
    pub fn load(binary_id: u64, elf: &Elf) -> Option<Self> {
        let range = |name| {
            elf.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()))
        };
        let data = |name| Some(Arc::from(elf.section_by_name(name)?.uncompressed_data().ok()?));
        let eh_frame = data(".eh_frame");
        let sections = ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            debug_frame: if eh_frame.is_none() { data(".debug_frame") } else { None },
            eh_frame: eh_frame.clone(),
            ..Default::default()
        };
        let start = |range: &Option<Range<u64>>| range.as_ref().map_or(0, |range| range.start);
        let bases = BaseAddresses::default()
            .set_eh_frame(start(&sections.eh_frame_svma))
            .set_text(start(&sections.text_svma))
            .set_got(start(&sections.got_svma));
        let functions = match (&sections.eh_frame, &sections.debug_frame) {
            (Some(bytes), _) => list_functions(EhFrame::new(bytes, LittleEndian), &bases),
            (_, Some(bytes)) => list_functions(DebugFrame::new(bytes, LittleEndian), &bases),
            _ => Vec::new(),
        };
        // framehop reaches 4 GiB past a module's base, and not every binary starts near 0.
        let base_svma = start(&sections.text_svma) & !u64::from(u32::MAX);
        let base = (binary_id + 1) << 32;
        let sections = ExplicitModuleSectionInfo { base_svma, ..sections };
        let mut framehop = Framehop::new();
        framehop.add_module(framehop::Module::new(
            String::new(),
            base..base + (1 << 32),
            base,
            sections,
        ));
        let shift = base.wrapping_sub(base_svma);
        Some(Self { framehop, shift, functions, entry: elf.entry(), eh_frame, bases })
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.addresses.start <= address);
        self.functions[..after].last().filter(|function| function.addresses.contains(&address))
    }

    pub fn is_entry_code(&self, address: u64) -> bool {
        self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_CODE_BYTES
    }

    /// Whether the function at `address` has rules that framehop cannot follow.
    pub fn is_unusual(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|function| {
            *function
                .is_unusual
                .get_or_init(|| self.rules(address).is_some_and(|it| it.are_unusual()))
        })
    }

    pub fn rules(&self, address: u64) -> Option<Rules<'_>> {
        let section = EhFrame::new(self.eh_frame.as_ref()?, LittleEndian);
        let offset = self.function_at(address)?.offset.into();
        let entry = section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        Some(Rules { section, bases: &self.bases, entry })
    }

    /// The unwinder, and its name for the binary's `address`.
    pub fn unwinder(&self, address: u64) -> (&Framehop, u64) {
        (&self.framehop, address.wrapping_add(self.shift))
    }
}

fn list_functions<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    section: S,
    bases: &BaseAddresses,
) -> Vec<Function> {
    let (mut entries, mut functions) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(S::cie_from_offset)
        {
            functions.push(Function {
                addresses: function.initial_address()..function.end_address(),
                returns_from_signal: function.is_signal_trampoline(),
                offset: function.offset(),
                is_unusual: OnceLock::new(),
            });
        }
    }
    functions.sort_unstable_by_key(|function| function.addresses.start);
    functions
}
