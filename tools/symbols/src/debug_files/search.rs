//! Asks the sources of debug files in turn, and checks what they propose.

use super::source::{DebugFileSource, Wanted};
use crate::files::{Elf, open_regular, with_elf};
use crate::layout::build_id;
use fxtrace_format::stacks::Module;
use object::Object;
use rustix::fs::OFlags;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

/// An open file, and the path that its references to other files are relative to.
pub struct FoundFile {
    pub file: File,
    pub path: PathBuf,
}

/// The places that are searched, in order.
#[derive(Default)]
pub struct DebugFiles(pub Vec<Box<dyn DebugFileSource>>);

impl DebugFiles {
    /// The first file that `is_right` accepts. If there is none, an error says what stood in the way.
    pub fn find(
        &self,
        wanted: &Wanted,
        mut is_right: impl FnMut(&Elf, &FoundFile) -> bool,
    ) -> Result<Option<FoundFile>, String> {
        let mut outcome = Ok(None);
        for source in &self.0 {
            let paths = source.paths(wanted).map_err(|reason| outcome = Err(reason));
            for path in paths.unwrap_or_default() {
                let file = match open_regular(&path, OFlags::empty()) {
                    Ok(file) => file,
                    Err(error) => {
                        if error.kind() == io::ErrorKind::PermissionDenied && path.is_file() {
                            outcome = Err(format!("{}: {error}", path.display()));
                        }
                        continue;
                    }
                };
                // Entries of `.build-id` may be links, and relative paths start at the real file.
                let found = FoundFile { file, path: path.canonicalize().unwrap_or(path) };
                match with_elf(&found.file, |elf| Some(is_right(elf, &found))) {
                    Some(true) => return Ok(Some(found)),
                    Some(false) => {}
                    None => {
                        outcome = Err(format!("{} is damaged or not ELF", found.path.display()))
                    }
                }
            }
        }
        outcome
    }

    /// The debug file of a stripped binary. A file with only a symbol table is the last resort.
    pub fn for_module(&self, module: &Module, root: &Path) -> Result<Option<FoundFile>, String> {
        let (link, referrer) = (module.debug_link.as_ref(), Path::new(&module.path));
        let name = link.map(|link| Path::new(&link.name));
        let wanted = Wanted { build_id: &module.build_id, name, referrer, root };
        let mut only_symbols = None;
        let with_dwarf = self.find(&wanted, |elf, FoundFile { file, path }| {
            let is_same_build = match wanted.build_id {
                [] => link.is_some_and(|link| checksum(file) == Some(link.crc32)),
                id => build_id(elf).starts_with(id),
            };
            if is_same_build && only_symbols.is_none() && elf.symbol_table().is_some() {
                only_symbols =
                    file.try_clone().ok().map(|file| FoundFile { file, path: path.clone() });
            }
            is_same_build && elf.has_debug_symbols()
        });
        match (with_dwarf, only_symbols) {
            (Ok(None) | Err(_), Some(only_symbols)) => Ok(Some(only_symbols)),
            (outcome, _) => outcome,
        }
    }
}

fn checksum(mut file: &File) -> Option<u32> {
    file.rewind().ok()?;
    let (mut reader, mut hasher) = (BufReader::new(file), crc32fast::Hasher::new());
    loop {
        let piece = reader.fill_buf().ok()?;
        let length = piece.len();
        if length == 0 {
            return Some(hasher.finalize());
        }
        hasher.update(piece);
        reader.consume(length);
    }
}
