//! How running programs learn of a new manager at once, at no cost meanwhile: they sleep on a futex in
//! a small file in the runtime folder, and each manager that starts changes it.

use super::runtime_dir::{RuntimeDir, RuntimeDirError};
use crate::os::mapping::FileFutex;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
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
    pub(super) fn generation(&self) -> u32 {
        let mut bytes = [0; 4];
        let _ = self.file.read_exact_at(&mut bytes, 0);
        u32::from_ne_bytes(bytes)
    }

    /// Sleeps until the generation is no longer `seen`, or for `limit`.
    pub(super) fn wait(&self, seen: u32, limit: Duration) {
        self.futex.wait(seen, limit);
    }

    /// Tells providers that a manager is listening, and returns how many were waiting.
    pub fn announce(&self) -> io::Result<usize> {
        self.file.write_all_at(&self.generation().wrapping_add(1).to_ne_bytes(), 0)?;
        Ok(self.futex.wake_all())
    }
}
