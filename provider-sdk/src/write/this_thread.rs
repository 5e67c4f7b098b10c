//! The calling thread's writer.
#![allow(unsafe_code)]

use super::{Identity, Writer};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::*};

thread_local! {
    /// Without a destructor it needs no check before use, and outlives every other thread-local.
    static WRITER: Writer = const { Writer::new(Identity::Thread) };
}

/// One more than the pthread key whose destructor finishes a thread's writer, or 0.
static EXIT_KEY: AtomicU64 = AtomicU64::new(0);

const FIRST_ROUND: usize = 1;
const SECOND_ROUND: usize = 2;

#[inline(always)]
pub(super) fn writer<'thread>() -> &'thread Writer {
    // SAFETY: it has no destructor, and is not `Sync`.
    unsafe { crate::os::thread::local(&WRITER) }
}

/// Runs `action` with this thread marked busy, unless it already is.
pub(crate) fn with_this_thread<T>(action: impl FnOnce(&Writer) -> T) -> Option<T> {
    let writer = writer();
    writer.enter().map(|_busy| action(writer))
}

/// Names this thread in traces, with up to 64 bytes.
///
/// By default a thread has the name that the kernel knows, which is cut to 15 bytes.
pub fn set_thread_name(name: &str) {
    with_this_thread(|writer| writer.set_name(name));
}

/// In a forked child: leaves the parent's chunks.
pub(crate) fn forget_chunks() {
    writer().forget_chunks();
}

/// Has this thread's chunks given back when it exits.
pub(super) fn finish_at_exit() {
    if EXIT_KEY.load(Acquire) == 0 {
        let mut key = 0;
        // SAFETY: `key` is a live local, and the destructor's library is never unloaded.
        if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
            // Pairs with the loads here. A thread that loses the race wastes a key.
            let _ = EXIT_KEY.compare_exchange(0, u64::from(key) + 1, Release, Relaxed);
        }
    }
    call_on_exit(FIRST_ROUND);
}

fn call_on_exit(round: usize) {
    if let Some(key) = EXIT_KEY.load(Acquire).checked_sub(1) {
        // SAFETY: the key exists, and the value is never dereferenced.
        unsafe {
            libc::pthread_setspecific(key as libc::pthread_key_t, ptr::without_provenance(round))
        };
    }
}

/// Waits one round of key destructors, so that the others' events still find the chunk.
extern "C" fn on_exit(round: *mut c_void) {
    match round.addr() {
        FIRST_ROUND => call_on_exit(SECOND_ROUND),
        _ => _ = with_this_thread(Writer::finish),
    }
}
