//! Tells whether a program still has a page that is on overlayfs, as a container's `/tmp` is.
//!
//! A mapping there holds the layer's file and not the one that was locked, so the lock ends as soon as the
//! provider closes its descriptor. The process's maps answer instead.

use super::Process;
use fxtrace_ipc::procfs;
use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) struct OverlayPage {
    file_name: OsString,
    /// Where the page was last found. Reading one mapping's link costs far less than reading the maps.
    addresses: Cell<(u64, u64)>,
}

impl OverlayPage {
    /// `None` on any other file system.
    pub fn new(path: &Path, file: &File) -> Option<Self> {
        let is_overlay =
            rustix::fs::fstatfs(file).ok()?.f_type as u64 == libc::OVERLAYFS_SUPER_MAGIC as u64;
        let file_name = path.file_name().filter(|_| is_overlay)?.to_owned();
        Some(Self { file_name, addresses: Cell::default() })
    }

    /// A living process whose maps cannot be read is taken to have the page.
    pub fn is_mapped_by(&self, process: &Process) -> bool {
        if process.pidfd.is_none() || process.has_exited() {
            return false;
        }
        let is_page = |path: &[u8]| {
            path.strip_suffix(b" (deleted)").unwrap_or(path).ends_with(self.file_name.as_bytes())
        };
        let (pid, (start, end)) = (process.pid, self.addresses.get());
        let link = fs::read_link(format!("/proc/{pid}/map_files/{start:x}-{end:x}"));
        if link.is_ok_and(|path| is_page(path.as_os_str().as_bytes())) {
            return true;
        }
        // The maps are empty once the main thread has ended.
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let found = procfs::maps_entries(&maps).find(|entry| is_page(entry.path));
        found.inspect(|it| self.addresses.set((it.range.start, it.range.end))).is_some()
            || maps.is_empty()
    }
}
