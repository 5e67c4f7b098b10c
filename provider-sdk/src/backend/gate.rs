//! Keeps writers from changing chunks while a buffer is being replaced or shrunk.
//!
//! Writing an event to a chunk that a thread already owns does not pass the gate.

use crate::lock::retry;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*, compiler_fence};
use std::time::Duration;

const CLOSED: u32 = 1 << 31;

/// How many threads are inside, and [`CLOSED`].
static GATE: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Atomic because this thread's signal handlers read it.
    static IS_HELD: AtomicBool = const { AtomicBool::new(false) };
}

/// Leaves the gate, or opens it again, when dropped.
pub(crate) struct Pass(u32);

impl Drop for Pass {
    fn drop(&mut self) {
        // Pairs with the additions and the load below.
        GATE.fetch_sub(self.0, Release);
        set_held(false);
    }
}

fn set_held(is_held: bool) {
    // The fences pair with those of a signal handler on this thread.
    compiler_fence(SeqCst);
    IS_HELD.with(|held| held.store(is_held, Relaxed));
    compiler_fence(SeqCst);
}

/// Whether this is a signal handler, or an allocator, that has interrupted a holder of a [`Pass`].
pub(crate) fn is_held_by_this_thread() -> bool {
    IS_HELD.with(|held| held.load(Relaxed))
}

/// Enters beside other threads. It fails only if [`is_held_by_this_thread`].
pub(crate) fn enter() -> Option<Pass> {
    (!is_held_by_this_thread()).then_some(())?;
    retry(Duration::MAX, || {
        set_held(true);
        // Pairs with the subtraction in `Pass::drop`.
        let (was, pass) = (GATE.fetch_add(1, Acquire), Pass(1));
        (was & CLOSED == 0).then_some(pass)
    })
}

/// Waits until this thread is alone inside. The caller holds the string table, so nobody else closes it.
pub(crate) fn close() -> Pass {
    set_held(true);
    GATE.fetch_add(CLOSED, Relaxed);
    // Pairs with the subtraction in `Pass::drop`.
    retry(Duration::MAX, || (GATE.load(Acquire) == CLOSED).then_some(()));
    Pass(CLOSED)
}

/// In a forked child: forgets the parent's other threads.
pub(crate) fn forget_other_threads() {
    GATE.store(is_held_by_this_thread().into(), Relaxed);
}
