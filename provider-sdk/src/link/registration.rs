//! Creating the page by which managers find this process.

use fxtrace_ipc::memfd;
use fxtrace_ipc::page::{self, PAGE_BYTES};
use fxtrace_ipc::runtime_dir::RuntimeDir;
use rustix::fs::{self, AtFlags, Mode, OFlags, RawDir};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

/// A process cannot delete its page when it ends, so one registration in this many deletes the pages of
/// processes that have. A manager does so too.
const SWEEP_EVERY: u64 = 64;

/// A new, locked page file in `folder`, and its id.
pub(super) fn create_in(folder: &RuntimeDir, pid: u32) -> io::Result<(File, u64)> {
    folder.check().map_err(|_| io::ErrorKind::PermissionDenied)?;
    let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let pages = fs::open(folder.pages(), flags | OFlags::DIRECTORY, Mode::empty())?;
    for _ in 0..3 {
        let id = crate::id::random().max(1);
        if id.is_multiple_of(SWEEP_EVERY) {
            sweep(&pages, flags);
        }
        // The sticky bit keeps systemd-tmpfiles from deleting a page because of its age.
        let (name, mode) = (page::file_name(pid, id), Mode::RUSR | Mode::WUSR | Mode::SVTX);
        let file = File::from(fs::openat(
            &pages,
            &*name,
            flags | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
            mode,
        )?);
        // Until it is locked, somebody may take it for a dead process's and delete it.
        if page::try_lock(&file) && fs::fstat(&file)?.st_nlink > 0 {
            // The umask may have taken the owner's rights.
            fs::fchmod(&file, mode)?;
            return memfd::set_size(&file, PAGE_BYTES).map(|()| (file, id));
        }
    }
    Err(io::ErrorKind::WouldBlock.into())
}

/// A locked page that only the manager that is handed it can reach. Its id is 0.
pub(super) fn create_memfd(name: &str) -> io::Result<(File, u64)> {
    let file = File::from(memfd::create_sealed(name, PAGE_BYTES)?);
    page::try_lock(&file).then_some((file, 0)).ok_or_else(|| io::ErrorKind::WouldBlock.into())
}

fn sweep(pages: &OwnedFd, flags: OFlags) {
    let mut space = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(pages, &mut space);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name();
        let pid = page::parse_file_name(name.to_bytes())
            .and_then(|(pid, _)| Pid::from_raw(pid.try_into().ok()?));
        if pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            && let Ok(file) = fs::openat(pages, name, flags, Mode::empty()).map(File::from)
            && page::try_lock(&file)
        {
            let _ = fs::unlinkat(pages, name, AtFlags::empty());
        }
    }
}
