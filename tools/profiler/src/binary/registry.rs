//! Finds the very file that a process mapped, and shares it among the processes that map it.

use super::{Binary, Contents, Stamp, executable_segments, open_regular, private_copy, with_elf};
use crate::record::{FileId, MappedCode};
use crate::sys;
use fxtrace_format::stacks::Module;
use object::Object;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

const VDSO: &[u8] = b"[vdso]";
/// How long a binary that nobody maps is kept for the next process that may.
const KEEP_UNUSED_NS: u64 = 30 * sys::SECOND_NS;
const MAX_HELD_FILES: u64 = 1024;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    BuildId { id: Vec<u8>, path: Vec<u8> },
    File(Stamp),
}

struct Known {
    binary: Arc<Binary>,
    used_ns: u64,
}

pub struct Registry {
    known: FxHashMap<Key, Known>,
    vdso: OnceLock<Arc<Binary>>,
    /// A quarter of the process's descriptors.
    max_held: usize,
    last_id: u64,
}

impl Registry {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_held = (limit / 4).min(MAX_HELD_FILES) as usize;
        Self { known: FxHashMap::default(), vdso: OnceLock::new(), max_held, last_id: 0 }
    }

    /// The binary that process `pid` had mapped at `time_ns`, or `None` for anonymous memory.
    pub fn binary(&mut self, pid: u32, code: &MappedCode, time_ns: u64) -> Option<Arc<Binary>> {
        let path = code.path.strip_suffix(b" (deleted)").unwrap_or(code.path);
        // A 32-bit process has another vDSO than ours.
        if path == VDSO && code.range.start > u32::MAX.into() {
            return Some(self.vdso.get_or_init(load_vdso).clone());
        }
        if !path.starts_with(b"/") || path.starts_with(b"//") {
            return None;
        }
        let by_build_id = match code.file {
            FileId::BuildId(id) => Some(Key::BuildId { id: id.to_vec(), path: path.to_vec() }),
            FileId::Inode(_) => None,
        };
        if let Some(binary) = by_build_id.as_ref().and_then(|key| self.reuse(key, time_ns)) {
            return Some(binary);
        }

        let root = PathBuf::from(format!("/proc/{pid}/root"));
        let paths = vec![root.join(OsStr::from_bytes(&path[1..])), OsStr::from_bytes(path).into()];
        self.last_id += 1;
        let id = self.last_id;
        let Some((file, stamp)) = find_file(pid, code, &paths, time_ns) else {
            let build_id =
                if let FileId::BuildId(id) = code.file { id.to_vec() } else { Vec::new() };
            return Some(new_binary(id, path, build_id, None));
        };
        let key = by_build_id.unwrap_or(Key::File(stamp));
        if let Some(binary) = self.reuse(&key, time_ns) {
            return Some(binary);
        }
        if self.known.len() >= self.max_held {
            self.forget_unused_since(time_ns);
        }
        let (build_id, segments) = read_layout(&file).unzip();
        let held = (self.known.len() < self.max_held).then_some(file);
        let contents = segments.map(|segments| Contents { segments, stamp, held, paths, root });
        let binary = new_binary(id, path, build_id.unwrap_or_default(), contents);
        self.known.insert(key, Known { binary: binary.clone(), used_ns: time_ns });
        Some(binary)
    }

    /// Lets go of the binaries that have not been mapped for a while.
    pub fn sweep(&mut self, now_ns: u64) {
        self.forget_unused_since(now_ns.saturating_sub(KEEP_UNUSED_NS));
    }

    fn forget_unused_since(&mut self, time_ns: u64) {
        self.known
            .retain(|_, known| Arc::strong_count(&known.binary) > 1 || known.used_ns > time_ns);
    }

    fn reuse(&mut self, key: &Key, time_ns: u64) -> Option<Arc<Binary>> {
        let known = self.known.get_mut(key)?;
        known.used_ns = time_ns;
        let is_intact = !known.binary.is_readable() || known.binary.open().is_some();
        is_intact.then(|| known.binary.clone())
    }
}

fn new_binary(id: u64, path: &[u8], build_id: Vec<u8>, contents: Option<Contents>) -> Arc<Binary> {
    let module = Arc::new(Module {
        path: String::from_utf8_lossy(path).into_owned(),
        build_id,
        debug_link: None,
    });
    Arc::new(Binary { id, module, contents, tables: OnceLock::new() })
}

/// The build id and the executable segments.
fn read_layout(file: &File) -> Option<(Vec<u8>, Vec<super::Segment>)> {
    with_elf(file, |elf| {
        Some((elf.build_id().ok().flatten().unwrap_or_default().to_vec(), executable_segments(elf)))
    })
}

fn load_vdso() -> Arc<Binary> {
    let load = || {
        let file = private_copy(sys::own_vdso()?)?;
        let ((build_id, segments), stamp) = (read_layout(&file)?, Stamp::of(&file)?);
        let (held, paths, root) = (Some(file), Vec::new(), "/".into());
        Some((build_id, Contents { segments, stamp, held, paths, root }))
    };
    let (build_id, contents) = load().unzip();
    new_binary(0, VDSO, build_id.unwrap_or_default(), contents)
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
        let file = open_regular(path, OFlags::empty())?;
        let stamp = Stamp::of(&file)?;
        let is_same = match code.file {
            // The kernel gives at most the first 20 bytes.
            FileId::BuildId(id) => read_layout(&file)?.0.starts_with(id),
            // Inode numbers are used again at once, so the file must also be older than the mapping.
            FileId::Inode(inode) => {
                let metadata = file.metadata().ok()?;
                let changed = if is_link {
                    stamp.modified
                } else {
                    (metadata.ctime(), metadata.ctime_nsec())
                };
                stamp.inode == inode && sys::file_time_ns(changed) <= sys::wall_clock_ns(time_ns)
            }
        };
        is_same.then_some((file, stamp))
    })
}
