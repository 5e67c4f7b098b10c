//! Reaches programs whose pages a manager cannot open: those that were deleted with their folder and, for
//! the system's manager, those in a user's folder or in a container.
//!
//! Such a page is still mapped. Writing [`REGISTER_AGAIN`] over the private copy that call sites test has
//! the program make a new page at its next event. That takes the right to debug the program.

use crate::engine::Process;
use fxtrace_ipc::page::{FALLBACK_MEMFD, HeadCopy, PAGE_BYTES, REGISTER_AGAIN};
use fxtrace_ipc::procfs::{self, MapsEntry};
use fxtrace_ipc::runtime_dir::{RuntimeDir, SYSTEM_FOLDER, USER_FOLDER_PREFIX};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

/// How often the system's manager looks again at programs that another manager was recording.
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Searches every process on a thread of its own, since reading a process's memory can block. A user's
/// manager does so only if it is the first in its folder.
pub(super) fn search(folder: &RuntimeDir, is_system: bool) {
    let is_first = File::create_new(folder.pages().join("searched")).is_ok();
    let takes_users_pages = is_system && folder.path() == Path::new(SYSTEM_FOLDER);
    let Some(own_pages) = fs::canonicalize(folder.pages()).ok().filter(|_| is_first || is_system)
    else {
        return;
    };
    let search = move || {
        let mut pids = procfs::processes();
        while !pids.is_empty() {
            pids.retain(|pid| {
                reach(*pid, own_pages.as_os_str().as_bytes(), takes_users_pages)
                    == Some(Outcome::Busy)
            });
            std::thread::sleep(if pids.is_empty() { Duration::ZERO } else { RETRY_PERIOD });
        }
    };
    let _ = std::thread::Builder::new().name("fxtrace-search".into()).spawn(search);
}

#[derive(PartialEq, Eq)]
enum Outcome {
    Done,
    /// Another manager is recording the program.
    Busy,
}

fn reach(pid: u32, own_pages: &[u8], takes_users_pages: bool) -> Option<Outcome> {
    // Opened first, so that it cannot belong to a later program than the maps do.
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok()?;
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let is_deleted =
        |it: &MapsEntry| it.path.starts_with(own_pages) && it.path.ends_with(b" (deleted)");
    let is_users = |it: &MapsEntry| {
        let is_memfd = it
            .path
            .strip_prefix(b"/memfd:")
            .is_some_and(|name| name.starts_with(FALLBACK_MEMFD.as_bytes()));
        takes_users_pages && (is_memfd || it.path.starts_with(USER_FOLDER_PREFIX.as_bytes()))
    };
    let mut outcome = Outcome::Done;
    // The kernel refuses a write to the other mapping of the same file, which is shared and read-only.
    for entry in procfs::maps_entries(&maps).filter(|it| is_deleted(it) || is_users(it)) {
        let is_page =
            entry.file_offset == 0 && entry.range.end - entry.range.start <= PAGE_BYTES as u64;
        let Some(head) = HeadCopy::read(&memory, entry.range.start).filter(|_| is_page) else {
            continue;
        };
        if !is_deleted(&entry) && ![0, REGISTER_AGAIN].contains(&head.switch) {
            outcome = Outcome::Busy;
        } else if !Process::open(pid).new_filters(head.seccomp_filters, usize::MAX).on_program {
            let _ = memory.write_all_at(&REGISTER_AGAIN.to_ne_bytes(), entry.range.start);
        }
    }
    Some(outcome)
}
