//! Memory to share with a peer that might try to shrink it, which would crash the other side.

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A sparse memfd whose size can never change.
pub fn create_sealed(name: &str, bytes: usize) -> io::Result<OwnedFd> {
    let memfd = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    set_size(&memfd, bytes)?;
    fs::fcntl_add_seals(&memfd, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(memfd)
}

/// Sets a file's size, unless `ulimit -f` forbids it: the kernel would kill the process with SIGXFSZ.
pub fn set_size(file: impl AsFd, bytes: usize) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(fs::ftruncate(file, bytes as u64)?)
}

/// Checks that a peer's descriptor is like one from [`create_sealed`], and so safe to map.
pub fn check_sealed(memfd: BorrowedFd, bytes: usize) -> io::Result<()> {
    // The seals come first, since asking about any other file can block.
    let is_sealed = fs::fcntl_get_seals(memfd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    // Touching a hole in a hugetlb memfd can raise SIGBUS.
    if !is_sealed || fs::fstatfs(memfd)?.f_type != libc::TMPFS_MAGIC {
        return Err(io::Error::other("it is not a memfd sealed against shrinking"));
    }
    if fs::fstat(memfd)?.st_size != bytes as i64 {
        return Err(io::Error::other("it has the wrong size"));
    }
    Ok(())
}
