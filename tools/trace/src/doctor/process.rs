//! Works out why one process is not a provider.

use super::finding::Finding;
use crate::hidden_spans::{TracingFinder, no_layer};
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_ipc::{CATEGORY_SECTION, page};
use fxtrace_manager::Connected;
use fxtrace_manager::protocol::{Listing, ProviderInfo};
use object::{Object, ObjectSection};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// `trace` links the SDK too, and is no provider.
const OWN_MARK: &str = "fxtrace.cli";
fxtrace::__list_category!(OWN_MARK);

pub(super) struct Examiner<'a> {
    listing: &'a Listing,
    programs: Vec<ProviderInfo>,
    manager: &'a Connected,
    /// Whether each binary has the SDK, by device and inode.
    binaries: HashMap<(u64, u64), bool>,
}

impl<'a> Examiner<'a> {
    pub fn new(listing: &'a Listing, manager: &'a Connected) -> Self {
        Self {
            listing,
            programs: crate::list::by_program(listing),
            manager,
            binaries: HashMap::new(),
        }
    }

    /// `None` if the process shows no sign of the SDK.
    pub fn examine(&mut self, pid: u32) -> Option<Finding> {
        let who = describe(pid);
        if let Some(provider) = self.programs.iter().find(|provider| provider.pid == u64::from(pid))
        {
            if provider.sandboxed {
                return Some(Finding::Problem(format!(
                    "{who} added a seccomp filter after fxtrace::init(), which might kill it if it connected now: launch it with trace record, or start it while a manager runs"
                )));
            }
            let hidden = provider.categories.iter().any(|category| category.starts_with("debug."));
            let remark = if hidden {
                "; debug.* is recorded only when --categories asks for it"
            } else {
                ""
            };
            return Some(Finding::Fine(format!(
                "{who} can be traced; its categories: {}{remark}",
                provider.categories.join(", ")
            )));
        }
        let problem = match self.listing.refused.iter().find(|refusal| refusal.pid == u64::from(pid)) {
            Some(refusal) => format!("was refused: {}", refusal.reason),
            None if let Some(is_deleted) = has_page(pid) => self.why_unconnected(pid, is_deleted),
            None if self.has_sdk(pid) => {
                "has the SDK but has not called fxtrace::init(): call it at the start of main, before any seccomp filter, or call fxtrace::subscriber(..) if it uses the tracing crate".to_owned()
            }
            None => return None,
        };
        Some(Finding::Problem(format!("{who} {problem}")))
    }

    fn why_unconnected(&self, pid: u32, is_page_deleted: bool) -> String {
        let (ours, variable) = (&self.manager.folder, RuntimeDir::VARIABLE);
        let our_uid = rustix::process::geteuid().as_raw();
        let uid = procfs::status(pid, "Uid")
            .and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok())
            .unwrap_or(our_uid);
        let named = named_folder(pid);
        let seen_by_it = identity(
            Path::new(&format!("/proc/{pid}/root")).join(ours.strip_prefix("/").unwrap_or(ours)),
        );
        let is_ours_default =
            RuntimeDir::candidates(None).iter().any(|folder| folder.path() == ours);
        match named {
            _ if uid != our_uid && !(self.manager.greeting.system && our_uid == 0) => format!(
                "runs as another user (uid {uid}): run trace as that user, as in sudo -u '#{uid}' trace list, or as root with trace manager --system"
            ),
            Some(theirs) if identity(&theirs) != identity(ours) && theirs != *ours => {
                format!("looks for a manager in another folder: run trace with {variable}={}", theirs.display())
            }
            None if !is_ours_default => format!("looks for a manager in the default folder, not in {}: unset {variable}", ours.display()),
            _ if seen_by_it != identity(ours) => {
                format!("cannot see the folder {} from its container or private /tmp: share a folder, and name it in {variable}", ours.display())
            }
            _ if is_page_deleted => "has lost its page, which was deleted with the runtime folder: it makes another at its next event if kernel.yama.ptrace_scope is 0 or trace runs as root, and otherwise when it restarts".to_owned(),
            _ => "has called fxtrace::init() but is not listed: it may have been given a backend of its own, or belong to another manager".to_owned(),
        }
    }

    fn has_sdk(&mut self, pid: u32) -> bool {
        let program = format!("/proc/{pid}/exe");
        let has_section = || {
            let Ok(file) = File::open(&program).map(object::ReadCache::new) else { return false };
            let categories = object::File::parse(&file)
                .ok()
                .and_then(|it| it.section_by_name(CATEGORY_SECTION)?.data().ok());
            categories
                .is_some_and(|all| all.split(|byte| *byte == 0).all(|it| it != OWN_MARK.as_bytes()))
        };
        let has_library = || {
            fs::read_to_string(format!("/proc/{pid}/maps"))
                .is_ok_and(|maps| maps.contains("/libfxtrace.so"))
        };
        identity(&program).is_some_and(|binary| {
            *self.binaries.entry(binary).or_insert_with(has_section) || has_library()
        })
    }
}

pub(super) fn without_sdk(pid: u32) -> Finding {
    Finding::Problem(match fs::metadata(format!("/proc/{pid}/exe")) {
        _ if !procfs::has_program(pid) => format!("there is no process with pid {pid}"),
        Err(_) => format!(
            "{} runs as another user (uid {}), so no more can be seen: run trace as that user, or as root with trace manager --system",
            describe(pid),
            procfs::status(pid, "Uid")
                .unwrap_or_default()
                .split_whitespace()
                .nth(1)
                .unwrap_or("unknown")
        ),
        Ok(_) if TracingFinder::default().uses_tracing(pid) => {
            format!(
                "{}; it has no SDK yet, so add the fxtrace crate with its tracing feature",
                no_layer(&describe(pid))
            )
        }
        Ok(_) => format!(
            "{} has no SDK and never calls fxtrace::init(): add the fxtrace crate, or profile it with --sample",
            describe(pid)
        ),
    })
}

/// If the process has called `init`, and so has mapped a page: whether that page's file was deleted.
fn has_page(pid: u32) -> Option<bool> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    // A manager maps only the start of each page.
    let is_whole =
        |it: &procfs::MapsEntry| it.range.end - it.range.start >= page::PAGE_BYTES as u64;
    procfs::maps_entries(&maps).filter(is_whole).find_map(|entry| {
        let path = entry.path.strip_suffix(b" (deleted)");
        let mut parts = path.unwrap_or(entry.path).rsplit(|byte| *byte == b'/');
        let name = parts.next()?;
        let is_file = page::parse_file_name(name).is_some() && parts.next() == Some(b"pages");
        (is_file || name.starts_with(b"memfd:fxtrace-") && name.ends_with(b"page"))
            .then_some(is_file && path.is_some())
    })
}

fn describe(pid: u32) -> String {
    format!("{} (pid {pid})", procfs::name(pid).unwrap_or_default())
}

fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// The runtime folder that the process's environment names.
fn named_folder(pid: u32) -> Option<PathBuf> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let prefix = format!("{}=", RuntimeDir::VARIABLE);
    let value = environment
        .split(|byte| *byte == 0)
        .find_map(|entry| entry.strip_prefix(prefix.as_bytes()))?;
    let working_folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
    (!value.is_empty()).then(|| working_folder.join(OsStr::from_bytes(value)))
}
