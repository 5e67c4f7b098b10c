//! Finds the frames and stacks that a sequence had defined before it started afresh.
//!
//! A writer knows a stack by its allocation. If a decoder made a new one for each repeated definition,
//! the writer would define it again too, and a buffer would keep each copy.

use super::sample::{Frame, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

/// Both tables are by hash. Of two definitions with one hash, only one is found.
#[derive(Default)]
pub struct EarlierDefinitions {
    frames: FxHashMap<u64, Arc<Frame>>,
    stacks: FxHashMap<u64, Stack>,
}

impl EarlierDefinitions {
    pub fn new(
        frames: impl Iterator<Item = Arc<Frame>>,
        stacks: impl Iterator<Item = Stack>,
    ) -> Self {
        Self {
            frames: frames.map(|frame| (hash_of_frame(&frame), frame)).collect(),
            stacks: stacks.map(|stack| (hash_of_stack(&stack), stack)).collect(),
        }
    }

    pub fn frame(&self, frame: &Frame) -> Option<Arc<Frame>> {
        (!self.frames.is_empty()).then_some(())?;
        self.frames.get(&hash_of_frame(frame)).filter(|earlier| ***earlier == *frame).cloned()
    }

    pub fn stack(&self, frames: &[Arc<Frame>]) -> Option<Stack> {
        (!self.stacks.is_empty()).then_some(())?;
        let is_same =
            |earlier: &&Stack| earlier.iter().map(Arc::as_ptr).eq(frames.iter().map(Arc::as_ptr));
        self.stacks.get(&hash_of_stack(frames)).filter(is_same).cloned()
    }
}

fn hash_of_frame(frame: &Frame) -> u64 {
    FxBuildHasher.hash_one((frame.address, frame.line, &frame.function))
}

fn hash_of_stack(frames: &[Arc<Frame>]) -> u64 {
    let mut hasher = FxHasher::default();
    frames.iter().for_each(|frame| hasher.write_usize(Arc::as_ptr(frame).addr()));
    hasher.finish()
}
