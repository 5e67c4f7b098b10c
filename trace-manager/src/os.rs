//! The system calls that no safe wrapper covers.
#![allow(unsafe_code)]

use fxtrace_ipc::memfd;
use fxtrace_ipc::process::{BlockedSignals, close_descriptors_from};
use memmap2::MmapRaw;
use rustix::process::{self, Pid, Signal};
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

/// Forks a child that blocks every signal and sleeps until it is killed, or this thread ends.
pub(crate) fn fork_sleeper(name: &std::ffi::CStr) -> io::Result<Pid> {
    let _blocked = BlockedSignals::all();
    let parent = process::getpid();
    // SAFETY: the child makes only system calls, and never returns to code that owns a descriptor.
    unsafe {
        match libc::fork() {
            0 => {
                let _ = close_descriptors_from(0);
                libc::prctl(libc::PR_SET_NAME, name.as_ptr());
                let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
                while process::getppid() == Some(parent) {
                    libc::pause();
                }
                libc::_exit(0)
            }
            child => Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error),
        }
    }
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

/// Forks. Returns the child's pid in the parent, and `None` in the child, which has only its standard
/// descriptors and `keep`. Refuses if the process has other threads.
pub(crate) fn fork_alone(keep: BorrowedFd) -> io::Result<Option<Pid>> {
    if fxtrace_ipc::procfs::threads(std::process::id()).len() > 1 {
        return Err(io::Error::other("only a process with one thread can go into the background"));
    }
    // SAFETY: with one thread the child may do anything. Rust opens its descriptors close-on-exec, so
    // those without that flag are inherited, and nothing here owns them.
    unsafe {
        let child = match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            child => Pid::from_raw(child),
        };
        let is_inherited = |number: &i32| {
            *number > 2 && *number != keep.as_raw_fd() && libc::fcntl(*number, libc::F_GETFD) == 0
        };
        if child.is_none() {
            fxtrace_ipc::procfs::own_descriptors()
                .into_iter()
                .filter(is_inherited)
                .for_each(|number| _ = libc::close(number));
        }
        Ok(child)
    }
}
