//! The manager's hold on a provider's page.

use super::Process;
use super::overlay::OverlayPage;
use crate::os::{self, PageFutex};
use crate::peer_fd::PeerFd;
use fxtrace_ipc::memfd;
use fxtrace_ipc::page::{self, PAGE_BYTES, PageFile};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// A page that this manager alone instructs.
pub(crate) struct HeldPage {
    pub file: PageFile,
    /// The user who created the page.
    pub owner: u32,
    futex: PageFutex,
    overlay: Option<OverlayPage>,
}

/// Why a page is not held.
pub(crate) enum Unavailable {
    /// Its program has ended, or it is not a page.
    Gone,
    /// Another manager instructs it.
    Taken,
}

impl HeldPage {
    /// Opens a page in a runtime folder. If its lock shows that its program has ended, the file is deleted.
    pub fn open(path: &Path) -> Result<Self, Unavailable> {
        // Any user may put a link or a FIFO in the system's folder.
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path);
        let file = file.map_err(|_| Unavailable::Gone)?;
        let overlay = OverlayPage::new(path, &file);
        if overlay.is_none() && page::try_lock(&file) {
            let _ = fs::remove_file(path);
            return Err(Unavailable::Gone);
        }
        Ok(Self { overlay, ..Self::hold(file)? })
    }

    /// Takes a page that a provider has sent as a memfd.
    pub fn from_memfd(memfd: PeerFd) -> Result<Self, Unavailable> {
        memfd::check_sealed(memfd.as_fd(), PAGE_BYTES).map_err(|_| Unavailable::Gone)?;
        // The descriptor shares the provider's lock. Opening the file again gives one that does not.
        let path = format!("/proc/self/fd/{}", memfd.as_fd().as_raw_fd());
        let file = File::options().read(true).write(true).open(path);
        Self::hold(file.map_err(|_| Unavailable::Gone)?)
    }

    fn hold(file: File) -> Result<Self, Unavailable> {
        let metadata = file
            .metadata()
            .ok()
            .filter(|it| it.is_file() && it.len() == PAGE_BYTES as u64 && it.nlink() <= 1);
        let owner = metadata.ok_or(Unavailable::Gone)?.uid();
        if !os::try_record_lock(&file) {
            return Err(Unavailable::Taken);
        }
        let futex = PageFutex::new(&file).map_err(|_| Unavailable::Gone)?;
        Ok(Self {
            file: PageFile::open(file).ok_or(Unavailable::Gone)?,
            owner,
            futex,
            overlay: None,
        })
    }

    /// Whether the program that made the page has neither exited nor called `exec`.
    pub fn has_program(&self, process: &Process) -> bool {
        !page::try_lock(self.file.file())
            || self.overlay.as_ref().is_some_and(|it| it.is_mapped_by(process))
    }

    /// Whether the SDK's thread is asleep on the page. It wakes, and finds nothing to do.
    pub fn has_sleeper(&self) -> bool {
        self.futex.wake()
    }

    /// Has the SDK's thread, if there is one, read its instructions and its mailbox.
    pub fn wake(&mut self) -> io::Result<()> {
        self.file.count_wakeup()?;
        self.futex.wake();
        Ok(())
    }

    pub fn is_deleted(&self) -> bool {
        self.file.file().metadata().is_ok_and(|file| file.nlink() == 0)
    }
}
