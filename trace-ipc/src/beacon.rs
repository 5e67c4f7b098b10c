//! How running programs learn of a new manager at once, at no cost meanwhile: they sleep on a futex in
//! a small file in the runtime folder, and each manager that starts changes it.
#![allow(unsafe_code)]

use crate::futex;
use crate::runtime_dir::{RuntimeDir, RuntimeDirError};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// A runtime folder's beacon.
pub struct Beacon {
    file: File,
    futex: FileFutex,
}

impl Beacon {
    /// Opens the beacon, and makes it and its folder if they are missing.
    pub fn open(folder: &RuntimeDir) -> Result<Self, RuntimeDirError> {
        folder.create()?;
        let path = folder.path().join("beacon");
        let mut options = OpenOptions::new();
        options.read(true).mode(0o644).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        // In the system manager's folder, others may only read.
        let file = options
            .clone()
            .write(true)
            .create(true)
            .open(&path)
            .or_else(|_| options.open(&path))?;
        if file.metadata()?.len() < 4 {
            file.set_len(4)?;
        }
        Ok(Self { futex: FileFutex::new(file.as_fd())?, file })
    }

    /// How many managers have started here.
    pub fn generation(&self) -> u32 {
        let mut bytes = [0; 4];
        let _ = self.file.read_exact_at(&mut bytes, 0);
        u32::from_ne_bytes(bytes)
    }

    /// Sleeps until the generation is no longer `seen`, or for `limit`.
    pub fn wait(&self, seen: u32, limit: Duration) {
        self.futex.wait(seen, limit);
    }

    /// Tells providers that a manager is listening, and returns how many were waiting.
    pub fn announce(&self) -> io::Result<usize> {
        self.file.write_all_at(&self.generation().wrapping_add(1).to_ne_bytes(), 0)?;
        Ok(self.futex.wake_all())
    }
}

/// A read-only view of a file's first word, only ever handed to the kernel as a futex. Reading it here
/// would raise SIGBUS if the file were truncated.
struct FileFutex(*mut AtomicU32);

impl FileFutex {
    fn new(file: BorrowedFd) -> io::Result<Self> {
        // SAFETY: this maps fresh addresses.
        let address = unsafe {
            mm::mmap(std::ptr::null_mut(), 4, ProtFlags::READ, MapFlags::SHARED, file, 0)?
        };
        Ok(Self(address.cast()))
    }

    fn wait(&self, value: u32, limit: std::time::Duration) {
        futex::wait(self.word(), value, limit);
    }

    fn wake_all(&self) -> usize {
        futex::wake_all(self.word())
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the page is mapped until `drop`, and only its address is used.
        unsafe { &*self.0 }
    }
}

impl Drop for FileFutex {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference to it outlives `self`.
        let _ = unsafe { mm::munmap(self.0.cast(), 4) };
    }
}
