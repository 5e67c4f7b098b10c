//! What `fork` and `exit` mean for tracing.
//!
//! A child has none of its parent's threads but does have its shared mappings. It lets go of them at
//! once, and connects under its own pid at its first event, so a child that goes on to `exec` pays little.
#![allow(unsafe_code)]

use crate::backend::{BACKENDS, SYSTEM};
use crate::lock::{Held, Lock};
use crate::registry::{self, TableGuard};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Duration;

/// How long `fork` waits for the link thread to come out of the program's code.
const FORK_PATIENCE: Duration = Duration::from_secs(1);

/// How many forks lie behind this process, plus one. Only a child's one thread changes it.
static GENERATION: AtomicU32 = AtomicU32::new(1);
static MUST_RECONNECT: AtomicBool = AtomicBool::new(false);
/// Held by a link thread while it runs the program's code.
static CALLING_OUT: Lock = Lock::new();

thread_local! {
    /// [`CALLING_OUT`], held across `fork`.
    static NOT_CALLING_OUT: Cell<Option<ManuallyDrop<Held<'static>>>> = const { Cell::new(None) };
    /// Held across `fork`, so that the child gets a whole table.
    static TABLE: Cell<Option<ManuallyDrop<TableGuard>>> = const { Cell::new(None) };
    /// Starting a thread allocates, and the allocator may be traced.
    static IS_RECONNECTING: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(crate) fn install_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, Relaxed) {
        // SAFETY: the handlers take no arguments, and libc forgets them if their library is unloaded.
        unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
            libc::atexit(at_exit);
        }
    }
}

/// Runs `action` at a time when no thread forks.
#[cfg(feature = "tracing")]
pub(crate) fn postponed(action: impl FnOnce()) {
    let _held = CALLING_OUT.lock();
    action();
}

/// Called on the slow path that every site of a forked child takes.
#[cold]
pub(crate) fn reconnect_if_forked() {
    if generation() == 1 || IS_RECONNECTING.replace(true) {
        return;
    }
    if MUST_RECONNECT.swap(false, Relaxed) {
        crate::init::reconnect();
    } else if registry::Category::OWN.state().needs_recheck() {
        crate::init::wait_for_reconnection();
    }
    IS_RECONNECTING.set(false);
}

/// A child that calls `init` for the first time gets its link from there.
pub(crate) fn cancel_reconnection() {
    if MUST_RECONNECT.swap(false, Relaxed) {
        registry::with_table(registry::Table::update_states);
    }
}

/// The link thread must not wait for itself.
pub(crate) fn mark_link_thread() {
    IS_RECONNECTING.set(true);
}

extern "C" fn before_fork() {
    NOT_CALLING_OUT.set(CALLING_OUT.lock_within(FORK_PATIENCE).map(ManuallyDrop::new));
    TABLE.set(registry::lock().map(ManuallyDrop::new));
}

extern "C" fn in_parent() {
    drop(TABLE.take().map(ManuallyDrop::into_inner));
    drop(NOT_CALLING_OUT.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    crate::id::start_afresh();
    crate::source::forget_all();
    crate::write::forget_chunks();
    BACKENDS.iter().for_each(|backend| backend.disown());
    MUST_RECONNECT.store(true, Relaxed);
    if let Some(mut guard) = TABLE.take().map(ManuallyDrop::into_inner) {
        guard.table.recheck_all();
    }
    drop(NOT_CALLING_OUT.take().map(ManuallyDrop::into_inner));
    #[cfg(feature = "tracing")]
    crate::layer::interest::recheck_all();
}

extern "C" fn at_exit() {
    if let Some(buffer) = BACKENDS[SYSTEM].buffer() {
        buffer.header.exited_cleanly.store(1, Relaxed);
    }
}
