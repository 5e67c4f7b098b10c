//! Threads that stay out of the program's way.
#![allow(unsafe_code)]

use fxtrace_ipc::process::BlockedSignals;
use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::thread::LocalKey;

type Body = Box<dyn FnOnce() + Send>;

/// Starts a detached thread with all signals blocked, and says whether it could.
///
/// `std::thread` takes locks that another thread may have held at a `fork`.
pub(crate) fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> bool {
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` leaked this box for this thread alone.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        let _ = catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }
    let named: Body = Box::new(move || {
        let _ = rustix::thread::set_name(name);
        body();
    });
    let (body, mut thread) = (Box::into_raw(Box::new(named)), MaybeUninit::uninit());
    let _blocked = BlockedSignals::all();
    // SAFETY: the box goes to the new thread or, if there is none, is taken back.
    unsafe {
        let started = libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run, body.cast()) == 0;
        match started {
            true => _ = libc::pthread_detach(thread.assume_init()),
            false => drop(Box::from_raw(body)),
        }
        started
    }
}

/// This thread's value of `key`. `LocalKey::with` is not reliably inlined around a large closure.
///
/// # Safety
/// `T` has no destructor, so it lives as long as the thread, and is not `Sync`, so the reference stays there.
#[inline(always)]
pub(crate) unsafe fn local<'thread, T>(key: &'static LocalKey<T>) -> &'thread T {
    // SAFETY: the caller promises it.
    unsafe { &*key.with(ptr::from_ref) }
}

/// Adds one to a counter that only this thread and its signal handlers use, and gives the old value.
#[inline(always)]
pub(crate) fn increment_own(counter: &AtomicU64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let (address, mut value) = (counter.as_ptr(), 1);
        // SAFETY: the address is an atomic's. No signal can split the instruction, so it needs no `lock`.
        unsafe {
            std::arch::asm!("xadd [{}], {}", in(reg) address, inout(reg) value, options(nostack));
        }
        value
    }
    #[cfg(not(target_arch = "x86_64"))]
    counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

/// The kernel's name for this thread, padded with zeros. It allocates nothing.
pub(crate) fn kernel_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Gives this thread a descriptor table of its own, with only `keep` in it. The program can then
/// neither close our descriptors nor reuse their numbers, and forked children do not inherit them.
pub(crate) fn isolate_descriptors(keep: Option<RawFd>) -> io::Result<Option<OwnedFd>> {
    let kept = keep.map(RawFd::cast_unsigned);
    close_range(kept.map_or(0, |kept| kept + 1), u32::MAX, libc::CLOSE_RANGE_UNSHARE)?;
    if let Some(kept @ 1..) = kept {
        close_range(0, kept - 1, 0)?;
    }
    // A panic message, or a traced allocator's log, must not land in our socket or buffer.
    for _ in 0..3 {
        std::mem::forget(rustix::event::eventfd(0, rustix::event::EventfdFlags::NONBLOCK)?);
    }
    // SAFETY: in the new table nothing else owns the descriptor.
    Ok(keep.map(|kept| unsafe { OwnedFd::from_raw_fd(kept) }))
}

fn close_range(first: u32, last: u32, flags: u32) -> io::Result<()> {
    // SAFETY: the callers close descriptors only in a table where nothing owns them.
    match unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
