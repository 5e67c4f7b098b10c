//! Where main threads' frames end, which the unwinder finds out and the reader uses.
//!
//! The kernel's copy of a main thread's stack runs on through the arguments and the environment, which
//! are often most of it. Copying those out of the ring would be the reader's largest cost.

use crate::record::Sample;
use crate::unwind::StackCopy;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PLACES: usize = 256;

/// The word on a stack that leads back into the program's entry point. No frame lies above it.
#[derive(Clone, Copy)]
pub struct Root {
    pub address: u64,
    pub word: u64,
}

/// A [`Root`] for each recent process. One is used only on a stack that has that word at that address,
/// so a stale or torn one does no harm, and nothing needs an ordering.
pub struct StackRoots([[AtomicU64; 2]; PLACES]);

impl Default for StackRoots {
    fn default() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 2] }; PLACES])
    }
}

impl StackRoots {
    pub fn remember(&self, pid: u32, root: Root) {
        let [address, word] = &self.0[pid as usize % PLACES];
        address.store(root.address, Relaxed);
        word.store(root.word, Relaxed);
    }

    /// Leaves out of the sample's stack copy whatever lies above its root.
    pub fn trim(&self, pid: u32, sample: &mut Sample) {
        let [address, word] = self.0[pid as usize % PLACES].each_ref().map(|it| it.load(Relaxed));
        let frames = StackCopy::of(sample).and_then(|stack| stack.up_to(address));
        if let Some(frames) = frames.filter(|frames| frames.last() == Some(&word)) {
            sample.stack = frames;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::REGISTERS;

    #[test]
    fn only_a_stack_that_has_the_root_is_trimmed() {
        let (roots, registers) = (StackRoots::default(), [0x1000; REGISTERS]);
        let trimmed = |stack| {
            let mut sample = Sample { registers: Some(&registers), stack, ..Sample::default() };
            roots.trim(7, &mut sample);
            sample.stack
        };
        assert_eq!(trimmed(&[1, 2, 3]), [1, 2, 3]);
        roots.remember(7, Root { address: 0x1008, word: 2 });
        assert_eq!(trimmed(&[1, 2, 3]), [1, 2]);
        assert_eq!(trimmed(&[2, 3, 2]), [2, 3, 2]);
        assert_eq!(trimmed(&[2]), [2]);
    }
}
