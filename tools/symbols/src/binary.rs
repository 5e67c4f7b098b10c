//! An executable or a shared library, with its tables. Each table is loaded at its first use, since
//! most mapped code is never sampled.

use crate::debug_files::{DebugFiles, FoundFile};
use crate::files::{self, Elf, Stamp, descriptor_path, open_regular, with_elf};
use crate::layout::Layout;
use crate::mapped_code::FileId;
use crate::tables::{FrameTable, GoTable, SymbolTable};
use fxtrace_format::stacks::Module;
use rustix::fs::OFlags;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// A binary's file, and the ways to open it again.
pub struct Contents {
    pub layout: Layout,
    pub stamp: Stamp,
    /// Kept open if descriptors allow, so that deleting the file does no harm.
    pub held: Option<File>,
    /// Where else to look for the file. The last path is as the process saw it.
    pub paths: Vec<PathBuf>,
    /// The root folder of a process that mapped the file, which is there while that process lives.
    pub root: PathBuf,
    pub debug_files: Arc<DebugFiles>,
}

#[derive(Default)]
struct Tables {
    eh_frame: OnceLock<Option<FrameTable>>,
    debug_frame: OnceLock<Option<FrameTable>>,
    go: OnceLock<Option<GoTable>>,
    symbols: OnceLock<SymbolTable>,
}

pub struct Binary {
    /// No other binary has this id, even after this one is dropped.
    pub id: u64,
    pub module: Arc<Module>,
    /// `None` if the file was not found, or is not ELF.
    pub contents: Option<Contents>,
    /// The first reason why debug information that was found could not be used.
    pub problem: OnceLock<String>,
    tables: Tables,
}

impl Binary {
    pub fn new(module: Arc<Module>, contents: Option<Contents>) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        // Relaxed: only uniqueness matters.
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, module, contents, problem: OnceLock::new(), tables: Tables::default() })
    }

    pub fn layout(&self) -> Option<&Layout> {
        Some(&self.contents.as_ref()?.layout)
    }

    pub fn file_name(&self) -> &str {
        self.module.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_file(&self, file: FileId) -> bool {
        self.contents.as_ref().is_some_and(|contents| match file {
            FileId::BuildId(id) => self.module.build_id.starts_with(id),
            FileId::Inode(inode) => contents.stamp.inode == inode,
        })
    }

    /// Opens the file, if it still is what was mapped.
    pub fn open(&self) -> Option<File> {
        let contents = self.contents.as_ref()?;
        let paths = contents.held.iter().map(descriptor_path).chain(contents.paths.iter().cloned());
        let mut files = paths.filter_map(|path| open_regular(&path, OFlags::empty()).ok());
        files.find(|file| contents.stamp.matches(file))
    }

    /// Whether the file is still what was mapped, so that what has been read of it can be trusted.
    pub fn is_intact(&self, file: &File) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.stamp.matches(file))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
        let file = self.open()?;
        with_elf(&file, read).filter(|_| self.is_intact(&file))
    }

    /// The machine code from `address` on. It is zeros past the end of the file.
    pub fn code<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let contents = self.contents.as_ref()?;
        let (offset, mut code) = (contents.layout.file_offset_of(address)?, [0; N]);
        let reopened = contents.held.is_none().then(|| self.open()).flatten();
        let file = contents.held.as_ref().or(reopened.as_ref())?;
        file.read_at(&mut code, offset).ok().filter(|_| self.is_intact(file)).map(|_| code)
    }

    /// The file with the binary's debug information: the binary itself, or a separate file.
    pub fn debug_file(&self) -> Option<FoundFile> {
        let contents = self.contents.as_ref()?;
        if contents.layout.has_dwarf {
            return Some(FoundFile { file: self.open()?, path: contents.paths.last()?.clone() });
        }
        let found = contents.debug_files.for_module(&self.module, &contents.root);
        found.map_err(|reason| self.problem.set(reason)).ok()?
    }

    pub fn root(&self) -> &Path {
        self.contents.as_ref().map_or(Path::new("/"), |contents| &contents.root)
    }

    /// The section of unwind rules that covers `address`, and the start of the function there.
    pub fn frame_table(&self, address: u64) -> Option<(&FrameTable, u64)> {
        let Tables { eh_frame, debug_frame, .. } = &self.tables;
        fn covering(table: &Option<FrameTable>, address: u64) -> Option<(&FrameTable, u64)> {
            table.as_ref().and_then(|table| Some((table, table.function_start(address)?)))
        }
        let load_debug_frame = || {
            let separate = || with_elf(&self.debug_file()?.file, FrameTable::debug_frame);
            self.read(FrameTable::debug_frame).or_else(separate)
        };
        covering(eh_frame.get_or_init(|| self.read(FrameTable::eh_frame)), address)
            .or_else(|| covering(debug_frame.get_or_init(load_debug_frame), address))
    }

    pub fn go_table(&self) -> Option<&GoTable> {
        self.tables.go.get_or_init(|| self.read(GoTable::load)).as_ref()
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.tables.symbols.get_or_init(|| self.load_symbols().unwrap_or_default())
    }

    fn load_symbols(&self) -> Option<SymbolTable> {
        let load = |file: &File| {
            let mut table = SymbolTable::default();
            table.add(file).map(|()| table)
        };
        let file = self.open()?;
        let own = load(&file).filter(|_| self.is_intact(&file))?;
        if own.is_complete {
            return Some(own);
        }
        let separate = self.debug_file().and_then(|found| load(&found.file));
        if let Some(separate) = separate.filter(|table| table.is_complete) {
            return Some(separate);
        }
        // MiniDebugInfo is an xz-compressed ELF file with the symbols that the binary does not export.
        let Some(packed) = self.read(|elf| files::section_bytes(elf, ".gnu_debugdata")) else {
            return Some(own);
        };
        let (mut table, mut unpacked) = (own, Vec::new());
        let is_unpacked = lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).is_ok();
        let file = is_unpacked.then(|| files::private_copy(&*unpacked)).flatten();
        if file.and_then(|file| table.add(&file)).is_none() {
            let _ = self.problem.set("its MiniDebugInfo (.gnu_debugdata) is damaged".to_owned());
        }
        Some(table)
    }
}
