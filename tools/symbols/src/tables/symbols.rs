//! The functions in a binary's ELF symbol tables.

use super::strings::Strings;
use crate::files::{Elf, with_elf};
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{ReadRef, SymbolIndex, elf};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::fs::File;
use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::OnceLock;

/// Offsets are into [`SymbolTable::strings`].
struct Entry {
    start: u64,
    bytes: u32,
    name: u32,
    /// The source file of a `static` function, counting from 1. Several files may have one name.
    file: Option<NonZeroU32>,
    is_weak: bool,
}

impl Entry {
    fn addresses(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.bytes.into())
    }
}

/// One name of a function.
pub struct Symbol {
    /// Still mangled, but without a version or the suffix of a compiler's copy.
    pub name: Vec<u8>,
    pub addresses: Range<u64>,
    /// For a `static` function, the name of its source file and that file's number in the table.
    pub file: Option<(Vec<u8>, u32)>,
    pub is_weak: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    /// Sorted by address.
    entries: Vec<Entry>,
    /// The name of each source file.
    files: Vec<u32>,
    strings: Strings,
    /// False if the table has only the functions that the binary exports.
    pub is_complete: bool,
    /// The hashes of the names that several functions have.
    repeated_names: OnceLock<FxHashSet<u64>>,
}

impl SymbolTable {
    /// Adds the file's full table or, if it was stripped, the functions that it exports.
    pub fn add(&mut self, file: &File) -> Option<()> {
        let added = with_elf(file, |elf| match elf {
            Elf::Elf32(elf) => self.add_from(elf, file),
            Elf::Elf64(elf) => self.add_from(elf, file),
            _ => None,
        });
        self.entries.sort_unstable_by_key(|entry| entry.start);
        self.entries.shrink_to_fit();
        added
    }

    fn add_from<'a, H: FileHeader, R: ReadRef<'a>>(
        &mut self,
        file: &ElfFile<'a, H, R>,
        on_disk: &File,
    ) -> Option<()> {
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let is_stripped = file.elf_symbol_table().is_empty();
        let table =
            if is_stripped { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() };
        if table.is_empty() {
            return Some(());
        }
        let (start, length) = sections.section(table.string_section()).ok()?.file_range(endian)?;
        let first_string = self.strings.add(on_disk, start..start.checked_add(length)?)?;
        self.is_complete |= !is_stripped;

        let (mut source, mut labels) = (None, Vec::new());
        for (index, symbol) in table.iter().enumerate() {
            let Some(offset) = Some(symbol.st_name(endian)).filter(|it| u64::from(*it) < length)
            else {
                continue;
            };
            let name = first_string + offset;
            let initial = || self.strings.get(name).first().copied().unwrap_or(0);
            if symbol.st_type() == elf::STT_FILE {
                self.files.push(name);
                source = NonZeroU32::new(self.files.len() as u32)
                    .filter(|_| offset != 0 && initial() != 0);
            }
            let section = table.symbol_section(endian, symbol, SymbolIndex(index)).ok().flatten();
            let Some(section) = section.and_then(|it| sections.section(it).ok()) else { continue };
            let is_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
            let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE];
            // Names with `$` or `.` in front are an assembler's marks.
            let is_mark = || symbol.st_type() == elf::STT_NOTYPE && b"\0$.".contains(&initial());
            if !is_code || !kinds.contains(&symbol.st_type()) || offset == 0 || is_mark() {
                continue;
            }
            let entry = Entry {
                start: symbol.st_value(endian).into(),
                bytes: symbol.st_size(endian).into() as u32,
                name,
                file: source.filter(|_| symbol.is_local()),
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
        labels.retain(|(label, _)| self.function_at(label.start).is_none());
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

    /// The addresses of the function that has `address`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entries_at(address).next().map(Entry::addresses)
    }

    /// Every name of that function.
    pub fn at(&self, address: u64) -> impl Iterator<Item = Symbol> {
        let symbols = self.entries_at(address).map(|entry| Symbol {
            name: function_name(&self.strings.get(entry.name)).to_vec(),
            addresses: entry.addresses(),
            file: entry.file.map(|number| {
                let name = self.files[number.get() as usize - 1];
                (self.strings.get(name).into_owned(), number.get())
            }),
            is_weak: entry.is_weak,
        });
        symbols.filter(|symbol| !symbol.name.is_empty())
    }

    fn entries_at(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let start = before.last().map(|entry| entry.start);
        let nearest = before.iter().rev().take_while(move |entry| Some(entry.start) == start);
        nearest.filter(move |entry| address - entry.start < entry.bytes.into())
    }

    /// Whether `static` functions of different files, or a `static` and a global one, have this name.
    pub fn is_repeated(&self, name: &[u8]) -> bool {
        let repeated = self.repeated_names.get_or_init(|| {
            let strings = self.strings.read_all();
            let describe = |entry: &Entry| {
                let symbol = &*strings.get(entry.name);
                let (name, file) = (function_name(symbol), entry.file.map(NonZeroU32::get));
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
