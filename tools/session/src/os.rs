//! The two forks that are not followed by an `exec`.
#![allow(unsafe_code)]

use crate::inherited::bit;
use fxtrace_ipc::process::{BlockedSignals, close_descriptors_from};
use fxtrace_ipc::procfs;
use rustix::process::Pid;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem, ptr};

/// Forks a child that blocks every signal. It answers each byte on `socket` with the set of signals that
/// it has been sent since its last answer, and exits when the other end closes.
pub fn fork_signal_reporter(socket: BorrowedFd) -> io::Result<Pid> {
    let _blocked = BlockedSignals::all();
    // SAFETY: the child makes only system calls, on its own stack's buffers, and never returns to code
    // that owns a descriptor. Zeros are a valid signal set and a valid timeout.
    unsafe {
        match libc::fork() {
            0 => {
                libc::dup2(socket.as_raw_fd(), 0);
                let _ = close_descriptors_from(1);
                libc::prctl(libc::PR_SET_NAME, c"fxt-signals".as_ptr());
                let (mut all, at_once, mut question) = (mem::zeroed(), mem::zeroed(), 0u8);
                libc::sigfillset(&mut all);
                while libc::read(0, (&raw mut question).cast(), 1) == 1 {
                    let mut sent = 0;
                    while let signal @ 1.. = libc::sigtimedwait(&all, ptr::null_mut(), &at_once) {
                        sent |= bit(signal);
                    }
                    libc::write(0, (&raw const sent).cast(), size_of_val(&sent));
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
