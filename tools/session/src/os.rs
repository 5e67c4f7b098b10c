//! The system calls that no safe wrapper covers.
#![allow(unsafe_code)]

use fxtrace_ipc::process::{BlockedSignals, close_descriptors_from};
use fxtrace_ipc::procfs;
use rustix::process::{self, Pid, Signal};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Forks a child that blocks every signal and sleeps until it is killed, or this thread ends.
pub fn fork_sleeper(name: &std::ffi::CStr) -> io::Result<Pid> {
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

/// Forks. Returns the child's pid in the parent, and `None` in the child, which has only its standard
/// descriptors and `keep`. Refuses if the process has other threads.
pub fn fork_alone(keep: BorrowedFd) -> io::Result<Option<Pid>> {
    if procfs::threads(std::process::id()).len() > 1 {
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
            let inherited = procfs::own_descriptors().into_iter().filter(is_inherited);
            inherited.for_each(|number| _ = libc::close(number));
        }
        Ok(child)
    }
}
