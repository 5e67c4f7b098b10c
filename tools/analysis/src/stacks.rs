//! Counting CPU samples.

use fxtrace_format::stacks::{Frame, Stack};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;

/// The counts keep their stacks in memory, so they are emptied when those have this many frames.
const MAX_HELD_FRAMES: usize = 1 << 20;

/// Counts the samples of each stack in each process, so that a stack's frames are walked once and
/// not for every sample.
#[derive(Default)]
pub struct StackCounts {
    /// Keyed by address. Holding the stack keeps another from taking that address.
    counts: FxHashMap<(usize, u32), (Stack, u64)>,
    frames: usize,
}

impl StackCounts {
    pub fn add(&mut self, pid: u32, stack: Stack) {
        let slot = self.counts.entry((Arc::as_ptr(&stack).addr(), pid)).or_insert_with(|| {
            self.frames += stack.len() + 1;
            (stack, 0)
        });
        slot.1 += 1;
    }

    pub fn is_full(&self) -> bool {
        self.frames > MAX_HELD_FRAMES
    }

    /// Takes each pid, stack and count.
    pub fn take(&mut self) -> impl Iterator<Item = (u32, Stack, u64)> + use<> {
        let counts = std::mem::take(self).counts;
        counts.into_iter().map(|((_, pid), (stack, count))| (pid, stack, count))
    }
}

/// Remembers what was worked out for each recent stack.
pub struct StackCache<T> {
    /// Keyed by address, as in [`StackCounts`].
    values: FxHashMap<usize, (Stack, T)>,
    frames: usize,
}

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), frames: 0 }
    }
}

impl<T> StackCache<T> {
    /// The value for `stack`, which `make` works out if the stack is new.
    pub fn get(&mut self, stack: &Stack, make: impl FnOnce(&Stack) -> T) -> &T {
        if self.frames > MAX_HELD_FRAMES {
            *self = Self::default();
        }
        let (_, value) = self.values.entry(Arc::as_ptr(stack).addr()).or_insert_with(|| {
            self.frames += stack.len() + 1;
            (stack.clone(), make(stack))
        });
        value
    }
}

/// A frame's function, or for one without a name its place in its binary.
pub fn function_of(frame: &Frame) -> Cow<'_, str> {
    match frame.function.as_str() {
        "" => format!("{}+{:#x}", file_name(&frame.module.path), frame.address).into(),
        function => function.into(),
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
