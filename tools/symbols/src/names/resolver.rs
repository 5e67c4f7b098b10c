//! Names the addresses of one binary, from the best table that covers each address.

use super::findings::Findings;
use super::identity::{FunctionNames, Place};
use super::symbol_name::SymbolName;
use crate::binary::Binary;
use crate::demangle::readable;
use crate::dwarf::{DebugInfo, DwarfFrame};
use crate::tables::{PltTarget, SourceLine, plt_stubs};
use fxtrace_format::stacks::Lookup;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Resolver {
    names: FunctionNames,
    /// By their first addresses. Demangling is slow.
    symbols: FxHashMap<u64, Option<SymbolName>>,
    /// `None` until it is needed, and `Some(None)` if the binary has none.
    dwarf: Option<Option<DebugInfo>>,
    plt: Option<Vec<(Range<u64>, PltTarget)>>,
}

impl Resolver {
    pub fn has_dwarf_loaded(&self) -> bool {
        matches!(self.dwarf, Some(Some(_)))
    }

    /// Frees the parsed DWARF, which is most of the memory. The next new address loads it again.
    pub fn unload_dwarf(&mut self) {
        self.dwarf.take_if(|dwarf| dwarf.is_some());
        self.names.forget_entries();
    }

    /// The function at `address`, then those inlined into it there, and whether a debug file could say
    /// more later. The list is empty if the code has no name.
    pub fn lines(
        &mut self,
        binary: &Binary,
        address: u64,
        findings: &mut Findings,
    ) -> (Vec<SourceLine>, Lookup) {
        if binary.layout().is_some_and(|layout| layout.is_plt(address)) {
            return (vec![SourceLine::in_function(self.plt_name(binary, address))], Lookup::Done);
        }
        if let Some(lines) = binary.go_table().and_then(|table| table.lines(address)) {
            return (lines, Lookup::Done);
        }
        let lines = self.symbol_and_dwarf_lines(binary, address);
        let path = &binary.module.path;
        if let Some(problem) = binary.problem.get() {
            findings.is_unreadable(path, problem);
        }
        if lines.is_empty() && !binary.symbols().is_complete && path.starts_with('/') {
            findings.lacks_symbols(path);
        }
        let is_findable = !binary.module.build_id.is_empty() || binary.module.debug_link.is_some();
        let may_improve =
            is_findable && (!self.has_dwarf_loaded() || binary.problem.get().is_some());
        (lines, if may_improve { Lookup::ByAddress } else { Lookup::Done })
    }

    fn symbol_and_dwarf_lines(&mut self, binary: &Binary, address: u64) -> Vec<SourceLine> {
        let table = binary.symbols();
        let symbol = table.function_at(address).and_then(|function| {
            let name = self.symbols.entry(function.start);
            name.or_insert_with(|| SymbolName::at(table, address)).as_ref()
        });
        let mut dwarf = self.dwarf.get_or_insert_with(|| DebugInfo::load(binary)).as_mut();
        let frames = dwarf.as_mut().map(|dwarf| dwarf.frames(binary, address)).unwrap_or_default();
        let mut frames = frames.into_iter();
        let outer = frames.next().unwrap_or_default();

        let function = match (symbol, &outer.declaration) {
            (Some(symbol), Some(declaration)) if declaration.is_bare => {
                // A function's first instruction has the line of its declaration.
                let (file, line) =
                    dwarf.map(|dwarf| dwarf.location(symbol.start)).unwrap_or_default();
                let place = match symbol.is_rust {
                    true if symbol.place.number == 0 => Place::default(),
                    true => Place { file, line, number: 0 },
                    false => Place { file, line: 0, number: 0 },
                };
                Some(self.names.unique(&symbol.name, &place, symbol.is_repeated))
            }
            // A symbol has the whole scope and the parameters, but inlined copies have no symbol.
            (Some(symbol), Some(_)) if symbol.is_folded || !outer.has_copies => {
                Some(self.names.unique(&symbol.name, &declared_place(&outer), symbol.is_repeated))
            }
            (Some(symbol), None) => {
                Some(self.names.unique(&symbol.name, &symbol.place, symbol.is_repeated))
            }
            (symbol, _) => {
                declared_name(&mut self.names, &outer, symbol.is_some_and(|it| it.is_repeated))
            }
        };
        let Some(function) = function else { return Vec::new() };
        let inlined = frames.filter_map(|frame| {
            let function = declared_name(&mut self.names, &frame, false)?;
            Some(SourceLine { function, file: frame.file, number: frame.line })
        });
        [SourceLine { function, file: outer.file, number: outer.line }]
            .into_iter()
            .chain(inlined)
            .collect()
    }

    fn plt_name(&mut self, binary: &Binary, address: u64) -> String {
        let load = || binary.read(|elf| plt_stubs(elf, &binary.layout()?.plt)).unwrap_or_default();
        let stub =
            self.plt.get_or_insert_with(load).iter().find(|(stub, _)| stub.contains(&address));
        let target = stub.and_then(|(_, target)| match target {
            PltTarget::Named(symbol) => Some(readable(symbol)),
            PltTarget::ChosenBy(resolver) => {
                Some(SymbolName::at(binary.symbols(), *resolver)?.name)
            }
        });
        target.map_or_else(|| "[plt]".to_owned(), |target| format!("{target}@plt"))
    }
}

fn declared_name(
    names: &mut FunctionNames,
    frame: &DwarfFrame,
    is_repeated: bool,
) -> Option<String> {
    let declaration = frame.declaration.as_ref()?;
    match declaration.is_bare {
        true => names.bare(declaration, &frame.file, frame.line),
        false => Some(names.unique(&declaration.name, &declared_place(frame), is_repeated)),
    }
}

fn declared_place(frame: &DwarfFrame) -> Place {
    let Some(declaration) = &frame.declaration else { return Place::default() };
    // A split unit has no list of files.
    let file = if declaration.file.is_empty() { &frame.file } else { &declaration.file };
    // A Rust name has its crate and module, and the standard library's paths differ between crates.
    let file = file.rsplit('/').next().filter(|name| name.ends_with(".rs")).unwrap_or(file);
    Place { file: file.to_owned(), line: declaration.line, number: 0 }
}
