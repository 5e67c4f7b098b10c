//! Running code around `fork` and at `exit`.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// How many forks lie behind this process, plus one. Only a child's one thread changes it.
static GENERATION: AtomicU32 = AtomicU32::new(1);

/// Tells this process from its parent, for state that a child must not inherit.
#[inline(always)]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

type Handler = Option<unsafe extern "C" fn()>;

/// One module's handlers. A child runs them in the order in which they were installed, after
/// [`generation`] has changed.
pub(crate) struct ForkHandlers {
    before: Handler,
    in_parent: Handler,
    in_child: Handler,
    is_installed: AtomicBool,
}

impl ForkHandlers {
    pub const fn around(
        before: extern "C" fn(),
        in_parent: extern "C" fn(),
        in_child: extern "C" fn(),
    ) -> Self {
        Self { before: Some(before), in_parent: Some(in_parent), ..Self::in_child(in_child) }
    }

    pub const fn in_child(in_child: extern "C" fn()) -> Self {
        let is_installed = AtomicBool::new(false);
        Self { before: None, in_parent: None, in_child: Some(in_child), is_installed }
    }

    /// Only the first call counts.
    pub fn install(&self) {
        extern "C" fn count_fork() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static FIRST: ForkHandlers = ForkHandlers::in_child(count_fork);
        for handlers in [&FIRST, self] {
            if !handlers.is_installed.swap(true, Relaxed) {
                // SAFETY: they take no arguments, and libc forgets them if their library is unloaded.
                unsafe {
                    libc::pthread_atfork(handlers.before, handlers.in_parent, handlers.in_child)
                };
            }
        }
    }
}

/// Has `exit` call `handler`, before the handlers that were added earlier.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it takes no arguments, and libc runs it early if its library is unloaded.
    unsafe { libc::atexit(handler) };
}
