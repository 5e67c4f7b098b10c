//! Finds a stripped binary's separate debug file, in the places where debuggers look.

use crate::binary::Binary;
use crate::files::{Elf, open_regular, with_elf};
use object::Object;
use rustix::fs::OFlags;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// `debug_dirs` are absolute. Each place is tried as the process saw it, and as we do.
pub fn find(binary: &Binary, elf: &Elf, debug_dirs: &[PathBuf]) -> Option<File> {
    let build_id = binary.module.build_id.as_slice();
    let link = elf.gnu_debuglink().ok().flatten();
    let mut paths = Vec::new();
    if let [first, rest @ ..] = build_id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.extend(
            debug_dirs.iter().map(|dir| dir.join(format!(".build-id/{first:02x}/{rest}.debug"))),
        );
    }
    if let Some((name, _)) = link
        && let Some(folder) = Path::new(&binary.module.path).parent()
    {
        let mirrors = debug_dirs.iter().flat_map(|dir| [under(dir, folder), dir.clone()]);
        let folders = [folder.to_owned(), folder.join(".debug")].into_iter().chain(mirrors);
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    let root = binary.root()?;
    let paths = paths.into_iter().flat_map(|path| [under(root, &path), path]);
    paths.filter_map(|path| open_regular(&path, OFlags::empty())).find(|file| {
        let has_names = |debug: &Elf| debug.has_debug_symbols() || debug.symbol_table().is_some();
        let found_id = with_elf(file, |debug| {
            has_names(debug).then(|| debug.build_id().ok().flatten().unwrap_or_default().to_vec())
        });
        found_id.is_some_and(|found_id| match build_id {
            [] => checksum(file) == link.map(|(_, checksum)| checksum),
            _ => found_id == build_id,
        })
    })
}

fn under(root: &Path, absolute: &Path) -> PathBuf {
    root.join(absolute.strip_prefix("/").unwrap_or(absolute))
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
