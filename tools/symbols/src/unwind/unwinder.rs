//! The unwinder's entry point.

use super::chain;
use super::code::Code;
use super::end::End;
use super::raw_stack::{RawStack, Root};
use super::walk::Walk;
use crate::space::AddressSpace;

/// Turns raw stacks into addresses, and caches the rules that it has used.
pub struct Unwinder {
    code: Code,
    root: Option<Root>,
}

impl Default for Unwinder {
    fn default() -> Self {
        Self::new()
    }
}

impl Unwinder {
    /// Has nothing cached yet.
    pub fn new() -> Self {
        Self { code: Code::new(), root: None }
    }

    /// Appends the addresses of the stack's frames to `out`, from the leaf up.
    pub fn unwind(&mut self, raw: &RawStack, space: &AddressSpace, out: &mut Vec<u64>) -> End {
        if let Some(registers) = raw.registers {
            let (end, root) = Walk::run(raw, registers, space, &mut self.code, out);
            self.root = root;
            return end;
        }
        let Some(leaf) = raw.chain.first() else { return End::Root };
        out.push(*leaf);
        match space.contains(*leaf) {
            true => chain::follow(raw, 1, space, &mut self.code, out),
            false => End::UnknownAddress,
        }
    }

    /// The root of the last stack, if the unwind tables marked it as a root.
    pub fn take_root(&mut self) -> Option<Root> {
        self.root.take()
    }
}
