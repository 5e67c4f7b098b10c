//! The stubs through which a binary calls the functions of other binaries. They have no symbols.

use crate::files::Elf;
use crate::machine::arch;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Where a stub leads.
pub enum PltTarget {
    /// The function of this name, in any binary.
    Named(Vec<u8>),
    /// The variant that the resolver function at this address chose, as for `memcpy`.
    ChosenBy(u64),
}

/// The addresses of each stub in the `sections`, and its target. A section's first stub, which calls
/// the dynamic linker, has no target and is left out.
pub fn plt_stubs(elf: &Elf, sections: &[Range<u64>]) -> Option<Vec<(Range<u64>, PltTarget)>> {
    let mut by_slot = FxHashMap::default();
    for section in elf.sections().filter(|it| sections.iter().any(|plt| plt.start == it.address()))
    {
        let code = section.data().ok()?;
        // Stubs that only jump take 8 bytes on x86-64, and end in a two-byte `nop`.
        let bytes = if matches!(code, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]) { 8 } else { 16 };
        for (stub, start) in code.chunks(bytes).zip((section.address()..u64::MAX).step_by(bytes)) {
            let addresses = start..start.saturating_add(bytes as u64);
            by_slot.extend(arch::plt_slot(stub, start).map(|slot| (slot, addresses)));
        }
    }
    let symbols = elf.dynamic_symbol_table()?;
    let stubs = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
        let addresses = by_slot.remove(&slot)?;
        let target = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                PltTarget::Named(symbols.symbol_by_index(index).ok()?.name_bytes().ok()?.to_vec())
            }
            _ => PltTarget::ChosenBy(relocation.addend().cast_unsigned()),
        };
        Some((addresses, target))
    });
    Some(stubs.collect())
}
