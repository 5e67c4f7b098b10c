//! Looks addresses up in one binary's symbols and debug information.

use crate::binary::Binary;
use crate::debug_files;
use crate::files::{Stamp, descriptor_path, private_copy, with_elf};
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::Object;
use std::fs::File;
use std::io::Seek;

/// blazesym maps its file, which `cp` may write over. Binaries up to this size are copied first, and
/// other files are checked before each lookup.
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// A line of a function.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: String,
    pub file: String,
    pub number: u32,
}

impl Line {
    fn new(function: &str, code: Option<&CodeInfo>) -> Self {
        Self {
            function: function.to_owned(),
            file: code
                .map(|code| code.to_path().to_string_lossy().into_owned())
                .unwrap_or_default(),
            number: code.and_then(|code| code.line).unwrap_or(0),
        }
    }

    /// With line tables alone, rustc gives a function no path, but pages of generic arguments.
    fn bare_rust_name(&self) -> Option<&str> {
        let name = self.function.split('<').next()?;
        (self.file.ends_with(".rs") && !name.is_empty() && !name.contains("::")).then_some(name)
    }
}

pub struct Resolver {
    symbolizer: Symbolizer,
    file: File,
    stamp: Stamp,
    has_debug_info: bool,
    /// False if it names only the functions that it exports.
    pub has_symbols: bool,
}

impl Resolver {
    pub fn open(binary: &Binary) -> Option<Self> {
        let debug_dirs = binary.debug_dirs();
        let (mut file, mut stamp) = binary.open()?;
        let separate = with_elf(&file, |elf| {
            (!elf.has_debug_symbols()).then(|| debug_files::find(binary, elf, debug_dirs))?
        });
        if let Some(separate) = separate {
            (stamp, file) = (Stamp::of(&separate)?, separate);
        } else if stamp.bytes <= MAX_COPIED_BYTES {
            file.rewind().ok()?;
            file = private_copy(&file).filter(|_| stamp.matches(&file))?;
            stamp = Stamp::of(&file)?;
        }
        let (has_debug_info, has_table) =
            with_elf(&file, |elf| Some((elf.has_debug_symbols(), elf.symbol_table().is_some())))?;
        let builder =
            Symbolizer::builder().enable_auto_reload(false).set_debug_dirs(Some(debug_dirs));
        let has_symbols = has_debug_info || has_table;
        Some(Self { symbolizer: builder.build(), file, stamp, has_debug_info, has_symbols })
    }

    /// The function at `address`, then those inlined into it there. Empty if it has no name.
    pub fn lines(&mut self, address: u64) -> Vec<Line> {
        if !self.stamp.matches(&self.file) {
            self.has_symbols = false;
            return Vec::new();
        }
        // Debug information can be damaged, or packed in a way that blazesym does not read.
        let found = self.has_debug_info.then(|| self.find(address, true)).flatten();
        let Some(symbol) = found.or_else(|| self.find(address, false)) else { return Vec::new() };
        let inlined = symbol.inlined.iter().map(|it| Line::new(&it.name, it.code_info.as_ref()));
        let outer = Line::new(&symbol.name, symbol.code_info.as_deref());
        let mut lines: Vec<_> = [outer].into_iter().chain(inlined).collect();
        for (depth, line) in lines.iter_mut().enumerate() {
            if let Some(bare) = line.bare_rust_name() {
                let in_table = (depth == 0).then(|| self.find(address, false)).flatten();
                line.function = in_table.map_or_else(|| bare.to_owned(), |it| it.name.into_owned());
            }
        }
        lines
    }

    fn find(&self, address: u64, debug_syms: bool) -> Option<Sym<'_>> {
        let source = Source::Elf(Elf { debug_syms, ..Elf::new(descriptor_path(&self.file)) });
        self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()
    }
}
