//! The part of a thread's stack that was copied.

/// A stack's words, from the address `start` up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub words: &'a [u64],
}

impl StackCopy<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        self.words.get(offset as usize / 8).copied().filter(|_| offset.is_multiple_of(8))
    }
}
