//! Threads that stay out of the program's way.
#![allow(unsafe_code)]

use super::fork::ForkHandlers;
use fxtrace_ipc::process::BlockedSignals;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::thread::LocalKey;

type Body = Box<dyn FnOnce() + Send>;

static OWN_THREADS: AtomicU32 = AtomicU32::new(0);

/// How many threads from [`spawn`] are running.
pub(crate) fn own_count() -> u32 {
    OWN_THREADS.load(Relaxed)
}

extern "C" fn forget_own_threads() {
    OWN_THREADS.store(0, Relaxed);
}

/// Starts a detached thread with all signals blocked, and says whether it could.
///
/// `std::thread` takes locks that another thread may have held at a `fork`.
pub(crate) fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> bool {
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` leaked this box for this thread alone.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        body();
        ptr::null_mut()
    }
    static AT_FORK: ForkHandlers = ForkHandlers::in_child(forget_own_threads);
    AT_FORK.install();
    let named: Body = Box::new(move || {
        let _ = rustix::thread::set_name(name);
        OWN_THREADS.fetch_add(1, Relaxed);
        let _ = catch_unwind(AssertUnwindSafe(body));
        OWN_THREADS.fetch_sub(1, Relaxed);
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
    counter.fetch_add(1, Relaxed)
}

/// The kernel's name for this thread, padded with zeros. It allocates nothing.
pub(crate) fn kernel_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// This thread's id. It makes no system call, which a seccomp filter might forbid.
pub(crate) fn id() -> u32 {
    let mut clock = 0;
    // SAFETY: the thread exists, and `clock` is a live local.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    // The kernel's id for a thread's CPU clock is the inverted tid, above three bits of type.
    (!(clock >> 3)).cast_unsigned()
}

/// Calls a function when a thread exits, on the threads that ask for it. `exit` does not call it.
pub(crate) struct ExitHook {
    /// One more than the pthread key, or 0.
    key: AtomicU64,
    on_exit: unsafe extern "C" fn(*mut c_void),
}

impl ExitHook {
    pub const fn new(on_exit: extern "C" fn(*mut c_void)) -> Self {
        Self { key: AtomicU64::new(0), on_exit }
    }

    /// Has the function called with `value`, which is not 0, as the address of its argument.
    pub fn arm(&self, value: usize) {
        let mut key = 0;
        // SAFETY: `key` is a live local, and the function's library is never unloaded.
        let mut create = || unsafe { libc::pthread_key_create(&mut key, Some(self.on_exit)) } == 0;
        if self.key.load(Acquire) == 0 && create() {
            // Pairs with the loads here. A thread that loses the race wastes a key.
            let _ = self.key.compare_exchange(0, u64::from(key) + 1, Release, Relaxed);
        }
        if let Some(key) = self.key.load(Acquire).checked_sub(1) {
            // SAFETY: the key exists, and the value is never dereferenced.
            unsafe {
                libc::pthread_setspecific(
                    key as libc::pthread_key_t,
                    ptr::without_provenance(value),
                )
            };
        }
    }
}
