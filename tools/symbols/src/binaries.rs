//! Finds the very file that a process mapped, and shares it among the processes that map it.

use crate::binary::{Binary, Contents};
use crate::debug_files::{DebugFiles, Folders};
use crate::files::{Stamp, open_regular, private_copy, with_elf};
use crate::layout::{Layout, build_id};
use crate::mapped_code::{FileId, MappedCode};
use crate::{clock, vdso};
use fxtrace_format::stacks::Module;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

/// How long a binary that nobody maps is kept for the next process that may.
const KEEP_UNUSED_NS: u64 = 30 * clock::SECOND_NS;
const MAX_HELD_FILES: u64 = 1024;
/// The kernel's own code in a process. The vDSO is listed for 32-bit processes, whose vDSO is not ours.
const KERNEL_MAPPINGS: [&[u8]; 3] = [vdso::PATH, b"[vsyscall]", b"[uprobes]"];

/// A file, and the path by which it was mapped.
type Key = (Stamp, Vec<u8>);

struct Known {
    binary: Arc<Binary>,
    used_ns: u64,
}

/// The executables and libraries that processes have mapped.
pub struct Binaries {
    known: FxHashMap<Key, Known>,
    /// By build id and path. perf reports a build id, which saves opening the file, and `/proc` an inode.
    stamps: FxHashMap<(Vec<u8>, Vec<u8>), Stamp>,
    vdso: OnceLock<Arc<Binary>>,
    /// A quarter of the process's descriptors.
    max_held: usize,
    debug_files: Arc<DebugFiles>,
}

impl Binaries {
    /// Separate debug files are looked for in `debug_dirs`, and then in `/usr/lib/debug`.
    pub fn new(debug_dirs: Vec<PathBuf>) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            known: FxHashMap::default(),
            stamps: FxHashMap::default(),
            vdso: OnceLock::new(),
            max_held: (limit / 4).min(MAX_HELD_FILES) as usize,
            debug_files: Arc::new(DebugFiles(vec![Box::new(Folders::new(&debug_dirs))])),
        }
    }

    /// The binary that process `pid` had mapped at `time_ns`, or `None` for anonymous memory.
    pub(crate) fn binary(
        &mut self,
        pid: u32,
        code: &MappedCode,
        time_ns: u64,
    ) -> Option<Arc<Binary>> {
        let path = code.path.strip_suffix(b" (deleted)").unwrap_or(code.path);
        if path == vdso::PATH && code.range.start > u32::MAX.into() {
            return Some(self.vdso.get_or_init(|| load_vdso(&self.debug_files)).clone());
        }
        if KERNEL_MAPPINGS.contains(&path) {
            return Some(unreadable_binary(path, code.file));
        }
        if !path.starts_with(b"/") || path.starts_with(b"//") {
            return None;
        }
        let by_build_id = match code.file {
            FileId::BuildId(id) => Some((id.to_vec(), path.to_vec())),
            FileId::Inode(_) => None,
        };
        if let Some(&stamp) = by_build_id.as_ref().and_then(|key| self.stamps.get(key))
            && let Some(binary) = self.reuse(&(stamp, path.to_vec()), code.file, time_ns)
        {
            return Some(binary);
        }

        let root = PathBuf::from(format!("/proc/{pid}/root"));
        let paths = vec![root.join(OsStr::from_bytes(&path[1..])), OsStr::from_bytes(path).into()];
        let Some((file, stamp)) = find_file(pid, code, &paths, time_ns) else {
            return Some(unreadable_binary(path, code.file));
        };
        let key = (stamp, path.to_vec());
        let binary = self.reuse(&key, code.file, time_ns).unwrap_or_else(|| {
            if self.known.len() >= self.max_held {
                self.forget_unused_since(time_ns);
            }
            let binary = match Layout::read(&file) {
                Some(layout) => {
                    let held = (self.known.len() < self.max_held).then_some(file);
                    let debug_files = self.debug_files.clone();
                    readable_binary(
                        path,
                        Contents { layout, stamp, held, paths, root, debug_files },
                    )
                }
                None => unreadable_binary(path, code.file),
            };
            self.known.insert(key, Known { binary: binary.clone(), used_ns: time_ns });
            binary
        });
        self.stamps.extend(by_build_id.map(|by_build_id| (by_build_id, stamp)));
        Some(binary)
    }

    /// Lets go of the binaries that have not been mapped for a while.
    pub fn sweep(&mut self, now_ns: u64) {
        self.forget_unused_since(now_ns.saturating_sub(KEEP_UNUSED_NS));
    }

    fn forget_unused_since(&mut self, time_ns: u64) {
        self.known
            .retain(|_, known| Arc::strong_count(&known.binary) > 1 || known.used_ns > time_ns);
        self.stamps.retain(|(_, path), stamp| self.known.contains_key(&(*stamp, path.clone())));
    }

    fn reuse(&mut self, key: &Key, file: FileId, time_ns: u64) -> Option<Arc<Binary>> {
        let known = self.known.get_mut(key)?;
        known.used_ns = time_ns;
        let binary = &known.binary;
        let is_intact =
            binary.contents.is_none() || (binary.is_file(file) && binary.open().is_some());
        is_intact.then(|| binary.clone())
    }
}

fn readable_binary(path: &[u8], contents: Contents) -> Arc<Binary> {
    let Layout { build_id, debug_link, .. } = &contents.layout;
    let path = String::from_utf8_lossy(path).into_owned();
    let module = Module { path, build_id: build_id.clone(), debug_link: debug_link.clone() };
    Binary::new(Arc::new(module), Some(contents))
}

fn unreadable_binary(path: &[u8], file: FileId) -> Arc<Binary> {
    let build_id = if let FileId::BuildId(id) = file { id.to_vec() } else { Vec::new() };
    let path = String::from_utf8_lossy(path).into_owned();
    Binary::new(Arc::new(Module { path, build_id, debug_link: None }), None)
}

fn load_vdso(debug_files: &Arc<DebugFiles>) -> Arc<Binary> {
    let load = || {
        let file = private_copy(vdso::image()?)?;
        let (layout, stamp) = (Layout::read(&file)?, Stamp::of(&file)?);
        let (held, paths, debug_files) = (Some(file), Vec::new(), debug_files.clone());
        let contents = Contents { layout, stamp, held, paths, root: "/".into(), debug_files };
        Some(readable_binary(vdso::PATH, contents))
    };
    load().unwrap_or_else(|| unreadable_binary(vdso::PATH, FileId::Inode(0)))
}

/// Tries the kernel's links to the mapped file, which survive its deletion, and then its `paths`.
fn find_file(
    pid: u32,
    code: &MappedCode,
    paths: &[PathBuf],
    time_ns: u64,
) -> Option<(File, Stamp)> {
    let (start, end) = (code.range.start, code.range.end);
    let mapped = PathBuf::from(format!("/proc/{pid}/map_files/{start:x}-{end:x}"));
    let executable = PathBuf::from(format!("/proc/{pid}/exe"));
    let by_path = paths.iter().map(|path| (path, false));
    let mut candidates = [(&mapped, true)].into_iter().chain(by_path).chain([(&executable, true)]);
    candidates.find_map(|(path, is_link)| {
        let file = open_regular(path, OFlags::empty()).ok()?;
        let stamp = Stamp::of(&file)?;
        let is_same = match code.file {
            // The kernel gives at most the first 20 bytes.
            FileId::BuildId(id) => with_elf(&file, |elf| Some(build_id(elf)))?.starts_with(id),
            // Inode numbers are used again at once, so the file must also be older than the mapping.
            FileId::Inode(inode) => {
                let metadata = file.metadata().ok()?;
                let changed = if is_link {
                    stamp.modified
                } else {
                    (metadata.ctime(), metadata.ctime_nsec())
                };
                stamp.inode == inode && clock::from_file_time(changed) <= time_ns
            }
        };
        is_same.then_some((file, stamp))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_one_binary_whether_its_build_id_or_its_inode_is_reported() {
        let path = std::env::current_exe().unwrap();
        let file = File::open(&path).unwrap();
        let id = with_elf(&file, |elf| Some(build_id(elf))).unwrap();
        let mut binaries = Binaries::new(Vec::new());
        let ids = [FileId::Inode(file.metadata().unwrap().ino()), FileId::BuildId(&id)];
        let [first, second] = ids.map(|file| {
            let path = path.as_os_str().as_bytes();
            let code = MappedCode { range: 0..1, file_offset: 0, file, path };
            binaries.binary(std::process::id(), &code, u64::MAX).unwrap()
        });
        assert!(first.contents.is_some() && Arc::ptr_eq(&first, &second));
        drop((first, second));
        binaries.forget_unused_since(u64::MAX);
        assert!(binaries.known.is_empty() && binaries.stamps.is_empty());
    }
}
