//! The part of a thread's stack that the kernel copied.

use super::arch;
use crate::record::Sample;

/// A sample's stack, from its stack pointer up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub words: &'a [u64],
}

impl<'a> StackCopy<'a> {
    pub fn of(sample: &Sample<'a>) -> Option<Self> {
        Some(Self { start: arch::sampled(sample.registers?).1.sp(), words: sample.stack })
    }

    #[inline]
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        self.words.get(offset as usize / 8).copied().filter(|_| offset.is_multiple_of(8))
    }
}
