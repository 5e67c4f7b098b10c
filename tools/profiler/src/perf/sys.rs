//! The system calls for perf events that have no safe wrapper.
#![allow(unsafe_code)]

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Opens an event on one thread, or on all with -1, and on one CPU, or on all with -1.
pub fn open_event(mut attributes: perf_event_attr, tid: i32, cpu: i32) -> io::Result<File> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid for their stated size, and hold no pointers.
    let fd = checked(unsafe {
        perf_event_open_sys::perf_event_open(&mut attributes, tid, cpu, -1, flags)
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Sends `event`'s records to the ring of the event `ring`.
pub fn redirect_event(event: &File, ring: RawFd) -> io::Result<()> {
    // SAFETY: this request takes an integer and touches no memory.
    checked(unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), ring) }).map(drop)
}

/// Runs `work` on a thread whose descriptor table is its own, and holds only the standard streams
/// and `kept`. `work` must use no other descriptor of the process, and let none of its own out.
pub fn with_private_descriptors(kept: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.cast_unsigned()).chain([u32::MAX]).collect();
    kept.sort_unstable();
    let mut first = 3;
    for fd in kept {
        if fd > first {
            // SAFETY: the table is unshared first, so other threads keep their descriptors, and
            // this thread goes on to use only those that are kept.
            let result = unsafe {
                libc::syscall(libc::SYS_close_range, first, fd - 1, libc::CLOSE_RANGE_UNSHARE)
            };
            checked(result as libc::c_int)?;
        }
        first = first.max(fd.saturating_add(1));
    }
    work();
    Ok(())
}
