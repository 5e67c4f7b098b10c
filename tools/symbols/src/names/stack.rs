//! A stack before and after it is named, and whether it is complete.

use crate::space::AddressSpace;
use crate::unwind::End;
use fxtrace_format::stacks::{Frame, Stack};
use std::sync::Arc;

/// Where threads begin, for stacks whose end the unwinder could not judge.
const ROOT_FUNCTIONS: [&str; 16] = [
    "_start",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "libc_start_main_stage2",
    "main",
    "start_thread",
    "thread_start",
    "clone",
    "__clone",
    "runtime.goexit",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.systemstack",
];

/// A stack whose frames are still addresses, listed from the leaf up.
#[derive(Clone, Copy)]
pub struct Unwound<'a> {
    /// The code that the process had mapped.
    pub space: &'a Arc<AddressSpace>,
    /// When the stack was taken.
    pub time_ns: u64,
    /// The kernel's frames.
    pub kernel: &'a [u64],
    /// The program's frames.
    pub user: &'a [u64],
    /// Why `user` ends.
    pub end: End,
}

/// A stack with names.
#[derive(Clone)]
pub struct Named {
    /// The frames.
    pub stack: Stack,
    /// Why the stack is incomplete, if it is.
    pub cut: Option<&'static str>,
    /// Whether a frame lacks a name that a JIT compiler may yet give. See
    /// [`HeldStacks`](crate::HeldStacks).
    pub awaits_jit_names: bool,
}

impl Unwound<'_> {
    /// Why the stack is incomplete, if it is. `root` is the outermost of its user frames.
    pub(crate) fn cause_of_cut(&self, root: Option<&Arc<Frame>>) -> Option<&'static str> {
        let looks_like_root = root.is_some_and(|frame| {
            // A stripped C library does not name the functions that call `main` and start threads.
            let is_unnamed_libc = frame.function.starts_with("libc.so.6+") && self.user.len() > 1;
            is_unnamed_libc || ROOT_FUNCTIONS.contains(&frame.function.as_str())
        });
        let is_in_doubt = matches!(
            self.end,
            End::FramePointersEnded | End::ChainEnded | End::NoUnwindInfo | End::ThirtyTwoBit
        );
        self.end.cause().filter(|_| !(is_in_doubt && looks_like_root))
    }
}
