//! A copy of a thread's stack, on its way from a provider to a recording's owner.
//!
//! In a chunk it is an instant in the category [`RAW_STACK_CATEGORY_PREFIX`] followed by its kind, with
//! three unnamed arguments: the weight, the registers and the stack's bytes. No category filter takes
//! such a category, so the bytes never reach a trace. The manager sends them, encoded as below, only on
//! the socket of an owner that has asked for their kind.

use crate::fields::{Field, struct_field};
pub use fxtrace_format::categories::RAW_STACK_CATEGORY_PREFIX;

/// The most bytes of an encoded [`RawStack`]. One event holds less.
pub const MAX_RAW_STACK_BYTES: usize = 40 << 10;

/// One stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStack<'a> {
    /// When it was taken, on the trace's clock.
    pub time_ns: u64,
    /// The process, as the manager knows it.
    pub pid: u64,
    /// The thread, likewise.
    pub tid: u64,
    /// What it measures.
    pub kind: &'a str,
    /// How much of that it stands for.
    pub weight: u64,
    /// Three words: the program counter, the stack pointer and the frame pointer.
    pub registers: &'a [u8],
    /// The stack, from the stack pointer up.
    pub stack: &'a [u8],
}

struct_field!(RawStack<'a> { time_ns, pid, tid, kind, weight, registers, stack });

impl<'a> RawStack<'a> {
    /// The packet's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut packet = Vec::new();
        self.put(&mut |bytes| packet.extend_from_slice(bytes));
        packet
    }

    /// The stack in a packet, or `None` for junk.
    pub fn decode(mut packet: &'a [u8]) -> Option<Self> {
        Self::take(&mut packet).filter(|_| packet.is_empty())
    }
}
