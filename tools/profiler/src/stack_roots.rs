//! Where threads' frames end, which the unwinder finds out and the reader uses.
//!
//! The kernel's copy of a stack runs on through the environment or the thread-local storage, which are
//! often most of it. Copying those out of the ring would be the reader's largest cost.

use crate::record::Sample;
use crate::unwind::StackCopy;
use fxtrace_format::words::WORD_BYTES;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PLACES: usize = 512;
/// A process's threads have their roots at the same offset within this.
const STACK_ALIGNMENT: u64 = 4096;

/// The word on a stack that returns into a function that has no caller. No frame lies above it.
#[derive(Clone, Copy)]
pub struct Root {
    pub address: u64,
    pub word: u64,
}

/// For each recent process, the [`Root`] of its main thread and of one other. One is used only on a
/// stack that has that word, so a stale or torn one does no harm, and nothing needs an ordering.
pub struct StackRoots([[AtomicU64; 2]; PLACES]);

impl Default for StackRoots {
    fn default() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 2] }; PLACES])
    }
}

impl StackRoots {
    pub fn remember(&self, pid: u32, tid: u32, root: Root) {
        let [address, word] = self.place(pid, tid);
        address.store(root.address, Relaxed);
        word.store(root.word, Relaxed);
    }

    /// Leaves out of the sample's stack copy whatever lies above its root.
    pub fn trim(&self, pid: u32, tid: u32, sample: &mut Sample) {
        let [address, word] = self.place(pid, tid).each_ref().map(|it| it.load(Relaxed));
        let Some(stack) = StackCopy::of(sample).filter(|_| word != 0) else { return };
        let lowest = (address.wrapping_sub(stack.start) % STACK_ALIGNMENT) as usize / WORD_BYTES;
        let candidates = (lowest..stack.words.len()).step_by(STACK_ALIGNMENT as usize / WORD_BYTES);
        if let Some(root) = candidates.rev().find(|at| stack.words[*at] == word) {
            sample.stack = &stack.words[..=root];
        }
    }

    fn place(&self, pid: u32, tid: u32) -> &[AtomicU64; 2] {
        &self.0[(2 * pid as usize + usize::from(pid == tid)) % PLACES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::REGISTERS;

    #[test]
    fn a_stack_is_trimmed_at_its_highest_root() {
        let (roots, registers) = (StackRoots::default(), [0x1000; REGISTERS]);
        let trimmed = |tid, stack: &[u64]| {
            let mut sample = Sample { registers: Some(&registers), stack, ..Sample::default() };
            roots.trim(7, tid, &mut sample);
            sample.stack.len()
        };
        assert_eq!(trimmed(8, &[0; 3]), 3);
        roots.remember(7, 8, Root { address: 0x9008, word: 2 });
        assert_eq!([trimmed(9, &[1, 2, 3]), trimmed(9, &[2; 600])], [2, 514]);
        assert_eq!([trimmed(9, &[2, 3, 2]), trimmed(9, &[2]), trimmed(7, &[1, 2, 3])], [3, 1, 3]);
    }
}
