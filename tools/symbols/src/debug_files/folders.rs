//! The local paths at which debuggers look for debug files.

use super::source::{DebugFileSource, Wanted};
use std::path::{Path, PathBuf};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// The binary's own folder, the user's folders of debug files, and the system's.
pub struct Folders(Vec<PathBuf>);

impl Folders {
    pub fn new(debug_dirs: &[PathBuf]) -> Self {
        let debug_dirs = debug_dirs.iter().filter_map(|dir| std::path::absolute(dir).ok());
        Self(debug_dirs.chain([SYSTEM_DEBUG_DIR.into()]).collect())
    }
}

impl DebugFileSource for Folders {
    fn paths(&self, wanted: &Wanted) -> Result<Vec<PathBuf>, String> {
        let mut paths = Vec::new();
        if let Some((first, rest)) = wanted.build_id_in_hex().split_at_checked(2) {
            paths.extend(
                self.0.iter().map(|dir| dir.join(format!(".build-id/{first}/{rest}.debug"))),
            );
        }
        if let Some((name, folder)) = wanted.name.zip(wanted.referrer.parent())
            && let Some(file_name) = name.file_name()
        {
            let path = folder.join(name);
            let mirrored = path.strip_prefix(SYSTEM_DEBUG_DIR).unwrap_or(&path);
            let in_dirs = self.0.iter().flat_map(|dir| [under(dir, mirrored), dir.join(file_name)]);
            paths.extend([
                path.clone(),
                folder.join(file_name),
                folder.join(".debug").join(file_name),
            ]);
            paths.extend(in_dirs);
            paths.dedup();
        }
        // Each path is tried as the process saw it, and as this process does.
        Ok(paths.into_iter().flat_map(|path| [under(wanted.root, &path), path]).collect())
    }
}

fn under(root: &Path, absolute: &Path) -> PathBuf {
    root.join(absolute.strip_prefix("/").unwrap_or(absolute))
}
