//! What can keep a program's allocations out of a heap profile, and the cure for each.

use crate::plan::Plan;
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::heap::LIBRARY_NAME;
use fxtrace_ipc::procfs;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    Static,
    Privileged,
    Foreign,
    OwnMalloc,
    AlreadyRunning,
    NotPreloaded,
    NoLibrary,
}

/// What a program's file says of it.
enum Program {
    HasHeap,
    Obstructed(Obstacle),
    Ordinary,
}

impl Obstacle {
    /// The command's file, and what stands in its way. This needs no process, which may end too soon.
    pub fn of_command(plan: &Plan) -> Option<(PathBuf, Self)> {
        let name = plan.command.first()?;
        let path = match name.as_bytes().contains(&b'/') {
            true => PathBuf::from(name),
            false => std::env::split_paths(&std::env::var_os("PATH")?)
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())?,
        };
        let obstacle = match Program::at(&path) {
            _ if fxtrace_preload::LIBRARY.is_empty() => Self::NoLibrary,
            Program::Obstructed(obstacle) => obstacle,
            Program::HasHeap | Program::Ordinary => return None,
        };
        Some((fs::canonicalize(path).ok()?, obstacle))
    }

    /// What stands in the way of a running process, which may have been `launched` by the recording.
    pub fn of_process(pid: u32, launched: bool) -> Option<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps"));
        match (Program::at(format!("/proc/{pid}/exe").as_ref()), maps) {
            (Program::HasHeap, _) => None,
            (Program::Obstructed(obstacle), _) => Some(obstacle),
            (_, Ok(maps)) if String::from_utf8_lossy(&maps).contains(LIBRARY_NAME) => None,
            _ if !procfs::has_program(pid) => None,
            // The loader maps preloaded libraries first, and may not have had a CPU yet.
            (_, Ok(maps)) if launched && !String::from_utf8_lossy(&maps).contains("/libc") => None,
            _ if !launched => Some(Self::AlreadyRunning),
            (_, Ok(_)) => Some(Self::NotPreloaded),
            // A process that has only dropped its privileges is as unreadable, but still has the library.
            (_, Err(_)) => has_gained_privilege(pid).then_some(Self::Privileged),
        }
    }

    /// Whether the program would complain about the library, or fail with it.
    pub fn forbids_preloading(self) -> bool {
        matches!(self, Self::Foreign | Self::NoLibrary)
    }

    /// The note for the trace and the summary.
    pub fn note(self, program: &str) -> Missing {
        let cause = match self {
            Self::Static => {
                "it is statically linked; link it dynamically, or give it fxtrace::Heap"
            }
            Self::Privileged => {
                "it is setuid or setgid, so nothing can be preloaded into it; run a copy without that bit"
            }
            Self::Foreign => {
                "it is built for another C library or word size than trace is; build it for glibc, or give it fxtrace::Heap"
            }
            Self::OwnMalloc => {
                "it defines malloc itself; link its allocator dynamically, or give it fxtrace::Heap"
            }
            Self::AlreadyRunning => {
                "it was already running; launch it with trace record --heap -- COMMAND, or give it fxtrace::Heap"
            }
            Self::NotPreloaded => {
                "it was started without the recording's LD_PRELOAD; have its parent pass that variable on"
            }
            Self::NoLibrary => {
                "this build of trace has no library to preload; use one that is linked dynamically with glibc"
            }
        };
        Missing::new(format!("the allocations of {program}"), cause)
    }
}

/// Whether the process's real and effective user differ.
fn has_gained_privilege(pid: u32) -> bool {
    let ids = procfs::status(pid, "Uid").unwrap_or_default();
    let mut ids = ids.split_whitespace();
    ids.next() != ids.next()
}

impl Program {
    /// A script, or a file that cannot be read, counts as ordinary.
    fn at(path: &Path) -> Self {
        let Some(file) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else {
            return Self::Ordinary;
        };
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        if (file.mode() & libc::S_ISUID != 0 && file.uid() != uid)
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != gid)
        {
            return Self::Obstructed(Obstacle::Privileged);
        }
        File::open(path)
            .ok()
            .and_then(|file| Self::of_elf(&ReadCache::new(file)))
            .unwrap_or(Self::Ordinary)
    }

    fn of_elf(file: &ReadCache<File>) -> Option<Self> {
        let elf = object::File::parse(file).ok()?;
        let loader = elf.section_by_name(".interp").and_then(|section| section.data().ok());
        let defines = |name: &str| {
            elf.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name))
        };
        Some(match loader.map(String::from_utf8_lossy) {
            _ if elf.section_by_name("fxtrace_heap").is_some() => Self::HasHeap,
            // The loader itself can be the command.
            None if defines("_r_debug") => Self::Ordinary,
            None => Self::Obstructed(Obstacle::Static),
            Some(loader) if loader.contains("musl") || !elf.is_64() => {
                Self::Obstructed(Obstacle::Foreign)
            }
            _ if defines("malloc") => Self::Obstructed(Obstacle::OwnMalloc),
            _ => Self::Ordinary,
        })
    }
}
