//! The functions in a binary's ELF symbol tables.

use crate::files::{Elf, c_string};
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{ReadRef, SymbolIndex, elf};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

/// Offsets are into [`SymbolTable::strings`].
struct Entry {
    start: u64,
    bytes: u32,
    name: u32,
    /// The name of the source file of a `static` function.
    file: Option<u32>,
    /// Counts the files in the table, since several may have one name.
    file_number: u32,
    is_weak: bool,
}

/// One name of a function.
pub struct Symbol<'a> {
    /// Still mangled, but without a version or the suffix of a compiler's copy.
    pub name: &'a [u8],
    pub addresses: Range<u64>,
    /// For a `static` function, the name of its source file and that file's number in the table.
    pub file: Option<(&'a [u8], u32)>,
    pub is_weak: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    /// Sorted by address.
    entries: Vec<Entry>,
    strings: Vec<u8>,
    /// False if the table has only the functions that the binary exports.
    pub is_complete: bool,
    /// The hashes of the names that several functions have.
    repeated_names: OnceLock<FxHashSet<u64>>,
}

impl SymbolTable {
    /// Adds the file's full table or, if it was stripped, the functions that it exports.
    pub fn add(&mut self, file: &Elf) {
        match file {
            Elf::Elf32(file) => self.add_from(file),
            Elf::Elf64(file) => self.add_from(file),
            _ => None,
        };
        self.entries.sort_unstable_by_key(|entry| entry.start);
    }

    fn add_from<'a, H: FileHeader, R: ReadRef<'a>>(
        &mut self,
        file: &ElfFile<'a, H, R>,
    ) -> Option<()> {
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let is_stripped = file.elf_symbol_table().is_empty();
        let table =
            if is_stripped { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() };
        let strings =
            sections.section(table.string_section()).ok()?.data(endian, file.data()).ok()?;
        let first_string =
            u32::try_from(self.strings.len() + strings.len()).ok()? - strings.len() as u32;
        self.strings.extend_from_slice(strings);
        self.is_complete |= !is_stripped;

        let (mut source, mut file_number, mut labels) = (None, 0, Vec::new());
        for (index, symbol) in table.iter().enumerate() {
            let Some(initial) = strings.get(symbol.st_name(endian) as usize) else { continue };
            let name = first_string + symbol.st_name(endian);
            if symbol.st_type() == elf::STT_FILE {
                (source, file_number) = ((*initial != 0).then_some(name), file_number + 1);
            }
            let section = table.symbol_section(endian, symbol, SymbolIndex(index)).ok().flatten();
            let Some(section) = section.and_then(|it| sections.section(it).ok()) else { continue };
            let is_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
            let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE];
            // Names with `$` or `.` in front are an assembler's marks.
            if !is_code || !kinds.contains(&symbol.st_type()) || b"\0$.".contains(initial) {
                continue;
            }
            let entry = Entry {
                start: symbol.st_value(endian).into(),
                bytes: symbol.st_size(endian).into() as u32,
                name,
                file: source.filter(|_| symbol.is_local()),
                file_number,
                is_weak: symbol.is_weak(),
            };
            let section_end =
                section.sh_addr(endian).into().saturating_add(section.sh_size(endian).into());
            match entry.bytes {
                0 if is_stripped => {}
                0 => labels.push((entry, section_end)),
                _ => self.entries.push(entry),
            }
        }
        self.add_labels(labels);
        Some(())
    }

    /// A symbol without a size, as assembly often has, reaches to the next symbol or to its section's
    /// end. A label inside a function that has a size is left out.
    fn add_labels(&mut self, mut labels: Vec<(Entry, u64)>) {
        self.entries.sort_unstable_by_key(|entry| entry.start);
        labels.retain(|(label, _)| self.at(label.start).next().is_none());
        let mut starts: Vec<_> = labels.iter().map(|(label, _)| label.start).collect();
        starts.sort_unstable();
        let sized = self.entries.len();
        for (label, section_end) in labels {
            let functions = &self.entries[..sized];
            let function = functions.get(functions.partition_point(|it| it.start <= label.start));
            let next_label = starts.get(starts.partition_point(|start| *start <= label.start));
            let end = function.map(|it| &it.start).into_iter().chain(next_label);
            let bytes =
                end.fold(section_end, |end, next| end.min(*next)).saturating_sub(label.start);
            self.entries.extend((bytes > 0).then_some(Entry { bytes: bytes as u32, ..label }));
        }
    }

    /// Every name of the function that has `address`.
    pub fn at(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let start = before.last().map(|entry| entry.start);
        let nearest = before.iter().rev().take_while(move |entry| Some(entry.start) == start);
        nearest.filter(move |entry| address - entry.start < entry.bytes.into()).map(|entry| {
            Symbol {
                name: function_name(self.string(entry.name)),
                addresses: entry.start..entry.start.saturating_add(entry.bytes.into()),
                file: entry.file.map(|name| (self.string(name), entry.file_number)),
                is_weak: entry.is_weak,
            }
        })
    }

    /// Whether `static` functions of different files, or a `static` and a global one, have this name.
    pub fn is_repeated(&self, name: &[u8]) -> bool {
        let repeated = self.repeated_names.get_or_init(|| {
            let describe = |entry: &Entry| {
                let symbol = self.string(entry.name);
                let (name, file) = (function_name(symbol), entry.file.map(|_| entry.file_number));
                (FxBuildHasher.hash_one(name), file, name.len() < symbol.len())
            };
            let mut entries: Vec<_> = self.entries.iter().map(describe).collect();
            entries.sort_unstable();
            // A compiler's copy of a global function is local too, and is not another function.
            let differ = |[(a, a_file, _), (b, b_file, is_copy)]: &&[(u64, Option<u32>, bool);
                                2]| {
                a == b && a_file != b_file && (a_file.is_some() || !is_copy)
            };
            entries.array_windows().filter(differ).map(|[(hash, ..), _]| *hash).collect()
        });
        repeated.contains(&FxBuildHasher.hash_one(name))
    }

    fn string(&self, offset: u32) -> &[u8] {
        c_string(&self.strings, offset as usize).unwrap_or_default()
    }
}

/// Drops a version, as in `free@GLIBC_2.2.5`, and what marks a copy or a piece of a function, as in
/// `parse.isra.0` and `parse.cold`.
fn function_name(symbol: &[u8]) -> &[u8] {
    const SUFFIXES: [&[u8]; 8] = [
        b"@",
        b".cold",
        b".constprop.",
        b".isra.",
        b".llvm.",
        b".localalias",
        b".part.",
        b".specialized.",
    ];
    let is_suffix = |at: &usize| {
        // Rust's older mangling writes `::` as `..` inside a name.
        !symbol[..*at].ends_with(b".") && SUFFIXES.iter().any(|it| symbol[*at..].starts_with(it))
    };
    &symbol[..memchr::memchr2_iter(b'.', b'@', symbol).find(is_suffix).unwrap_or(symbol.len())]
}
