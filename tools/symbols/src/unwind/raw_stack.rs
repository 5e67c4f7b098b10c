//! A stack before it is unwound.

use crate::machine::Registers;

/// What was captured of a thread's user stack: a copy, a frame-pointer chain, or both.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawStack<'a> {
    /// The registers. Without them, only `chain` is used.
    pub registers: Option<&'a Registers>,
    /// A copy of the stack, from the stack pointer up.
    pub words: &'a [u64],
    /// The program counter, then the return addresses that frame pointers led to. It may be empty.
    pub chain: &'a [u64],
    /// Whether `chain` stopped at a limit on its length.
    pub chain_is_full: bool,
}

/// The word on a stack that returns into a function without a caller. No frame lies above that word,
/// so later copies of the stack can stop there.
#[derive(Clone, Copy, Debug)]
pub struct Root {
    /// Where the word is.
    pub address: u64,
    /// The word itself.
    pub word: u64,
}
