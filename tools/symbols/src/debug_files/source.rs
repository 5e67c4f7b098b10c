//! The interface of a place that may have debug files.

use std::path::{Path, PathBuf};

/// What is known about a file that is looked for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// The file's GNU build id, or nothing.
    pub build_id: &'a [u8],
    /// The path by which another file refers to the wanted file.
    pub name: Option<&'a Path>,
    /// The path of that other file.
    pub referrer: &'a Path,
    /// The root folder of the process that saw those paths.
    pub root: &'a Path,
}

impl Wanted<'_> {
    pub fn build_id_in_hex(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// A place that may have debug files.
pub trait DebugFileSource: Send + Sync {
    /// The paths at which the file may be, best first. An error says why the place could not be asked.
    fn paths(&self, wanted: &Wanted) -> Result<Vec<PathBuf>, String>;
}
