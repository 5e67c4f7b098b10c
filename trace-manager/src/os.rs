//! The system calls that no safe wrapper covers.
#![allow(unsafe_code)]

use fxtrace_ipc::memfd;
use fxtrace_ipc::page::Head;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{SealFlags, fcntl_add_seals};
use std::borrow::Borrow;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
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

/// A word in which the kernel tells providers that this manager has ended, however it ended.
pub(crate) struct LivenessWord(&'static SharedWord);

impl LivenessWord {
    /// The word is never freed, since the kernel writes to it after the engine's last instruction.
    pub fn new() -> io::Result<Self> {
        let word = SharedWord::new("fxtrace-liveness")?;
        // One provider must not be able to tell the others that the manager has died.
        fcntl_add_seals(&word.memfd, SealFlags::FUTURE_WRITE)?;
        Ok(Self(Box::leak(Box::new(word))))
    }

    pub fn memfd(&self) -> BorrowedFd<'static> {
        self.0.memfd.as_fd()
    }

    /// Makes the word a robust futex that this thread holds. The thread must use no robust mutex.
    pub fn hold_until_thread_ends(&self) {
        /// The kernel's `robust_list_head`, followed by the list's one entry.
        #[repr(C)]
        struct List {
            first: usize,
            entry_to_futex: usize,
            pending: usize,
            entry: usize,
        }
        let list = Box::leak(Box::new(List { first: 0, entry_to_futex: 0, pending: 0, entry: 0 }));
        (list.first, list.entry) = ((&raw const list.entry).addr(), (&raw const list.first).addr());
        list.entry_to_futex = self.0.get().as_ptr().addr().wrapping_sub(list.first);
        self.0.get().store(rustix::thread::gettid().as_raw_pid().cast_unsigned(), Relaxed);
        // SAFETY: the list and the word are never freed.
        unsafe {
            libc::syscall(libc::SYS_set_robust_list, &raw const *list, offset_of!(List, entry))
        };
    }
}

/// The futex in a provider's page. It is only ever handed to the kernel, because reading a file that its
/// owner has truncated would raise SIGBUS.
pub(crate) struct PageFutex(MmapRaw);

impl PageFutex {
    pub fn new(page: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<Head>()).map_raw_read_only(page).map(Self)
    }

    /// Says whether a thread was waiting.
    pub fn wake(&self) -> bool {
        let word = self.0.as_ptr().wrapping_add(offset_of!(Head, wakeups));
        // SAFETY: the kernel checks the address, and a wake neither reads nor writes it.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, i32::MAX) > 0 }
    }
}

/// Takes a write lock on a file for as long as it is open here. It is apart from any `flock`.
pub(crate) fn try_record_lock(file: &File) -> bool {
    // SAFETY: zeros are a valid `flock` that covers the whole file, and the kernel only reads it.
    unsafe {
        let lock = libc::flock { l_type: libc::F_WRLCK as libc::c_short, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) == 0
    }
}

/// The CPU time of all of a process's threads.
pub(crate) fn process_cpu_time(pid: u32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to live locals.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    (is_read && pid != 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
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
pub(crate) fn is_readable(descriptor: impl AsFd, limit: Duration) -> bool {
    let mut watched = [rustix::event::PollFd::new(&descriptor, rustix::event::PollFlags::IN)];
    rustix::event::poll(&mut watched, limit.try_into().ok().as_ref()) == Ok(1)
}

/// Registers a descriptor with the current tokio runtime.
pub(crate) fn watch<T: AsRawFd + Borrow<OwnedFd>>(
    descriptor: T,
    interest: Interest,
) -> io::Result<AsyncFd<T>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
