//! The system calls that no safe wrapper covers.
#![allow(unsafe_code)]

use fxtrace_ipc::memfd;
use memmap2::MmapRaw;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::AtomicU32;
use tokio::io::{Interest, unix::AsyncFd};

/// One word of memory that every provider maps too.
pub(crate) struct SharedWord {
    pub memfd: OwnedFd,
    mapping: MmapRaw,
}

impl SharedWord {
    pub fn new(name: &str) -> io::Result<Self> {
        let memfd = memfd::create_sealed(name, size_of::<AtomicU32>())?;
        Ok(Self { mapping: MmapRaw::map_raw(&memfd)?, memfd })
    }

    pub fn get(&self) -> &AtomicU32 {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is sealed against shrinking.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().cast()) }
    }
}

/// The supplementary groups of whoever connected.
pub(crate) fn peer_groups(socket: BorrowedFd) -> Vec<u32> {
    // NGROUPS_MAX.
    let mut groups = vec![0u32; 65536];
    let mut length = size_of_val(groups.as_slice()) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &mut length,
        )
    };
    groups.truncate(if result == 0 { length as usize / size_of::<u32>() } else { 0 });
    groups
}

/// The id of a group, by name or number. Call it before any other thread looks up groups.
pub(crate) fn group_id(group: &str) -> Option<u32> {
    let name = CString::new(group).ok()?;
    // SAFETY: the result is null or points to libc's entry, which is read at once.
    unsafe { libc::getgrnam(name.as_ptr()).as_ref().map(|entry| entry.gr_gid) }
        .or(group.parse().ok())
}

/// How a process that has been reaped ended. Linux says from 6.15 on.
pub(crate) fn reaped_status(pidfd: BorrowedFd) -> Option<ExitStatus> {
    // SAFETY: zeros are a valid `pidfd_info`, and the request's number tells the kernel its size.
    let (result, info) = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = libc::PIDFD_INFO_EXIT.into();
        (libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info), info)
    };
    (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0)
        .then(|| ExitStatus::from_raw(info.exit_code))
}

/// Whether `descriptor` can be read within `limit`. A pidfd can once its process has ended.
pub(crate) fn is_readable(descriptor: impl AsFd, limit: std::time::Duration) -> bool {
    let mut watched = [rustix::event::PollFd::new(&descriptor, rustix::event::PollFlags::IN)];
    rustix::event::poll(&mut watched, limit.try_into().ok().as_ref()) == Ok(1)
}

/// Registers a descriptor with the current tokio runtime.
pub(crate) fn watch(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
