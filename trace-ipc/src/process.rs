//! This process's signals, descriptors and environment.
#![allow(unsafe_code)]

use rustix::fs::{Mode, OFlags};
use std::ffi::{CStr, OsString};
use std::mem::MaybeUninit;
use std::{io, ptr};

/// Blocks every signal on this thread while it lives. Threads started meanwhile keep them blocked.
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    /// Blocks them.
    pub fn all() -> Self {
        let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigfillset` initializes the first set, and zeros are a valid second one.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
            Self(previous.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from the kernel.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// An environment variable, unless the program runs with more rights than whoever set it.
pub fn trusted_variable(name: &str) -> Option<OsString> {
    // SAFETY: it only reads the auxiliary vector.
    let is_setuid = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    std::env::var_os(name).filter(|value| !is_setuid && !value.is_empty())
}

/// Closes `first` and every descriptor above it.
///
/// # Safety
/// Nothing in the process may own one of them.
pub unsafe fn close_descriptors_from(first: u32) -> io::Result<()> {
    // SAFETY: the caller promises it.
    match unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The start of a file of `/proc` or `/sys`, or nothing if it cannot be read. It allocates nothing.
pub fn read_small_file<'a>(path: &CStr, space: &'a mut [u8]) -> &'a [u8] {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut *space)).unwrap_or(0);
    &space[..length]
}

/// The integers that follow `key` on the first line of `text` that starts with `key`.
pub fn numbers_after<'a>(text: &'a [u8], key: &str) -> impl Iterator<Item = i64> + use<'a> {
    let line = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()));
    let words = line.unwrap_or_default().split(u8::is_ascii_whitespace);
    words.filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
}
