//! Finds a file by its build id anywhere under some folders, whatever the file is called.

use super::source::{DebugFileSource, Wanted};
use crate::files::{open_regular, with_elf};
use crate::layout::build_id;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use std::path::PathBuf;
use std::sync::OnceLock;

/// The first search reads the header of every file, which is too slow while recording.
pub struct BuildIdIndex {
    folders: Vec<PathBuf>,
    by_build_id: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
}

impl BuildIdIndex {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.to_vec(), by_build_id: OnceLock::new() }
    }

    fn scan(&self) -> FxHashMap<Vec<u8>, Vec<PathBuf>> {
        let (mut folders, mut found) = (self.folders.clone(), FxHashMap::<_, Vec<_>>::default());
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                // Links to folders are not followed, since they can form a circle.
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if let Ok(file) = open_regular(&entry.path(), OFlags::empty())
                    && let Some(id) = with_elf(&file, |elf| Some(build_id(elf)))
                {
                    found.entry(id).or_default().push(entry.path());
                }
            }
        }
        found
    }
}

impl DebugFileSource for BuildIdIndex {
    fn paths(&self, wanted: &Wanted) -> Result<Vec<PathBuf>, String> {
        let index =
            (!wanted.build_id.is_empty()).then(|| self.by_build_id.get_or_init(|| self.scan()));
        Ok(index.and_then(|index| index.get(wanted.build_id)).cloned().unwrap_or_default())
    }
}
