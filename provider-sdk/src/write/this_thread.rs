//! The calling thread's writer.
#![allow(unsafe_code)]

use super::writer::{Identity, Writer};
use crate::os::thread::{self, ExitHook};
use std::ffi::c_void;

thread_local! {
    /// Without a destructor it needs no check before use, and outlives every other thread-local.
    static WRITER: Writer = const { Writer::new(Identity::Thread { finish_at_exit }) };
}

static EXIT_HOOK: ExitHook = ExitHook::new(on_exit);

const FIRST_ROUND: usize = 1;
const SECOND_ROUND: usize = 2;

#[inline(always)]
pub(super) fn writer<'thread>() -> &'thread Writer {
    // SAFETY: a writer has no destructor, and is not `Sync`.
    unsafe { thread::local(&WRITER) }
}

/// Runs `action` with this thread marked busy, unless it already is.
pub(super) fn with_this_thread<T>(action: impl FnOnce(&Writer) -> T) -> Option<T> {
    let writer = writer();
    writer.enter().map(|_busy| action(writer))
}

/// Names this thread in traces, with up to 64 bytes.
///
/// By default a thread has the name that the kernel knows, which is cut to 15 bytes.
pub fn set_thread_name(name: &str) {
    with_this_thread(|writer| writer.set_name(name));
}

/// Asks the kernel for this thread's name now, since a seccomp filter may forbid that later.
pub(crate) fn note_thread_name() {
    with_this_thread(Writer::read_kernel_name);
}

/// In a forked child: leaves the parent's chunks. Says whether a signal handler forked in the middle of
/// an event, which will go on to its end.
pub(crate) fn forget_chunks() -> bool {
    writer().forget_chunks();
    writer().enter().is_none()
}

/// Has this thread's chunks given back when it exits.
fn finish_at_exit() {
    EXIT_HOOK.arm(FIRST_ROUND);
}

/// Waits one round of key destructors, so that the others' events still find the chunk.
extern "C" fn on_exit(round: *mut c_void) {
    match round.addr() {
        FIRST_ROUND => EXIT_HOOK.arm(SECOND_ROUND),
        _ => _ = with_this_thread(Writer::finish),
    }
}
