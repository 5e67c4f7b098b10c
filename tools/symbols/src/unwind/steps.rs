//! Recent steps from a frame to its caller.
//!
//! A thread's outer frames seldom change between samples. Checking that a step would go as it did
//! before takes a fraction of the time of finding its rule.

use crate::machine::StackCopy;

const PLACE_BITS: u32 = 12;
/// A step reads the return address, and may read the frame pointer.
const MAX_READS: usize = 2;

/// A frame that has called another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Caller {
    /// That of its call instruction's last byte.
    pub address: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

/// The words of the stack that a step has read, with their addresses.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    words: [(u64, u64); MAX_READS],
    pub count: usize,
}

impl Reads {
    #[inline]
    pub fn read(&mut self, stack: &StackCopy, address: u64) -> Option<u64> {
        let word = stack.word(address);
        // A step with one read has it twice, so that checking needs no count.
        let read = (address, word.unwrap_or_default());
        self.words.iter_mut().skip(self.count).for_each(|place| *place = read);
        self.count += 1;
        word
    }
}

#[derive(Clone, Copy, Default)]
struct Step {
    space_version: u64,
    from: Caller,
    reads: [(u64, u64); MAX_READS],
    to: Caller,
}

pub struct Steps(Box<[Step; 1 << PLACE_BITS]>);

impl Steps {
    pub fn new() -> Self {
        Self(Box::new([Step::default(); _]))
    }

    pub fn remember(
        &mut self,
        space_version: u64,
        (from, to): (Caller, Caller),
        reads: Reads,
        stack: &StackCopy,
    ) {
        if (1..=MAX_READS).contains(&reads.count) {
            self.0[place(from, stack)] = Step { space_version, from, reads: reads.words, to };
        }
    }

    /// The caller of `from`, if a step that started there read what `stack` still holds.
    #[inline]
    pub fn repeat(&self, space_version: u64, from: Caller, stack: &StackCopy) -> Option<Caller> {
        let step = &self.0[place(from, stack)];
        let is_there = |(address, word): &(u64, u64)| stack.word(*address) == Some(*word);
        let is_same = (step.space_version, step.from) == (space_version, from);
        (is_same && step.reads.iter().all(is_there)).then_some(step.to)
    }
}

/// Neighbouring frames get neighbouring places. Threads' stacks differ only in the higher bits.
#[inline]
fn place(frame: Caller, stack: &StackCopy) -> usize {
    let thread = (stack.start >> 20).wrapping_mul(0x9e37_79b9);
    (frame.stack_pointer / 16).wrapping_add(thread) as usize % (1 << PLACE_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_repeated_only_if_everything_that_it_used_is_the_same() {
        let stack = |words| StackCopy { start: 0x100, words };
        let from = Caller { address: 1, stack_pointer: 0x100, frame_pointer: 2 };
        let (to, mut reads, mut steps) = (Caller::default(), Reads::default(), Steps::new());
        [0x108, 0x110].into_iter().for_each(|address| _ = reads.read(&stack(&[5, 6, 7]), address));
        steps.remember(1, (from, to), reads, &stack(&[]));
        assert!(steps.repeat(1, from, &stack(&[9, 6, 7])) == Some(to));
        for words in [&[5, 0, 7][..], &[5, 6, 0], &[5, 6]] {
            assert!(steps.repeat(1, from, &stack(words)).is_none());
        }
        assert!(steps.repeat(2, from, &stack(&[5, 6, 7])).is_none());
        assert!(steps.repeat(1, Caller { frame_pointer: 3, ..from }, &stack(&[5, 6, 7])).is_none());
    }
}
