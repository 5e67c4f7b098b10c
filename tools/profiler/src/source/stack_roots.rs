//! Where threads' frames end, which the unwinder finds out and the sources use.
//!
//! A copy of a stack runs on through the environment or the thread-local storage, which are often most
//! of it. Copying those out of perf's rings would be the collector's largest cost.

use fxtrace_format::words::WORD_BYTES;
use fxtrace_symbols::{RawStack, Root};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PLACES: usize = 512;
/// A process's threads have their roots at the same offset within this.
const STACK_ALIGNMENT: u64 = 4096;

/// For each recent process, the [`Root`] of its main thread and of one other thread. A root is used
/// only on a stack that holds its word, so a stale or torn root does no harm, and no access needs an
/// ordering.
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

    /// Leaves out of the stack's copy whatever lies above its root.
    pub fn trim(&self, pid: u32, tid: u32, stack: &mut RawStack) {
        let [address, word] = self.place(pid, tid).each_ref().map(|it| it.load(Relaxed));
        let Some(registers) = stack.registers.filter(|_| word != 0) else { return };
        let offset = address.wrapping_sub(registers.stack_pointer()) % STACK_ALIGNMENT;
        let candidates = (offset as usize / WORD_BYTES..stack.words.len())
            .step_by(STACK_ALIGNMENT as usize / WORD_BYTES);
        if let Some(root) = candidates.rev().find(|at| stack.words[*at] == word) {
            stack.words = &stack.words[..=root];
        }
    }

    fn place(&self, pid: u32, tid: u32) -> &[AtomicU64; 2] {
        &self.0[(2 * pid as usize + usize::from(pid == tid)) % PLACES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fxtrace_symbols::Registers;

    #[test]
    fn a_stack_is_trimmed_at_its_highest_root() {
        let (roots, registers) = (StackRoots::default(), Registers::new(1, 0x1000));
        let trimmed = |tid, words: &[u64]| {
            let mut stack = RawStack { registers: Some(&registers), words, ..RawStack::default() };
            roots.trim(7, tid, &mut stack);
            stack.words.len()
        };
        assert_eq!(trimmed(8, &[0; 3]), 3);
        roots.remember(7, 8, Root { address: 0x9008, word: 2 });
        assert_eq!([trimmed(9, &[1, 2, 3]), trimmed(9, &[2; 600])], [2, 514]);
        assert_eq!([trimmed(9, &[2, 3, 2]), trimmed(9, &[2]), trimmed(7, &[1, 2, 3])], [3, 1, 3]);
    }
}
