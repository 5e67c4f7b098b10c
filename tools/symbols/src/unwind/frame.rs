//! The few registers that the unwinder follows from frame to frame.

use crate::machine::{Registers, StackCopy, arch};
use crate::tables::Offsets;

#[derive(Clone, Copy)]
pub struct Frame {
    /// The program counter of an interrupted frame, or the last byte of a caller's call.
    pub address: u64,
    pub stack_pointer: u64,
    pub frame_pointer: Option<u64>,
    /// Known only in an interrupted frame, on CPUs that have the register.
    pub link: Option<u64>,
    /// Whether a sample or a signal stopped the frame, rather than a call.
    pub is_interrupted: bool,
    /// False after a guess on aarch64, where a frame record can be anywhere in its frame. The stack
    /// pointer may then be too low.
    pub has_exact_stack_pointer: bool,
}

/// Why a rule gave no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    /// The return address is not in the copy. `in_frame_record` is whether it is in the record that
    /// the frame pointer points at.
    OutsideCopy {
        in_frame_record: bool,
    },
    UnknownFramePointer,
    UnknownLink,
    /// The return address is zero, which is how some coroutines and threads mark their roots.
    NoCaller,
    /// The caller's frame would not be above this frame.
    NoProgress,
}

impl Frame {
    pub fn interrupted(registers: &Registers) -> Self {
        Self {
            address: registers.program_counter(),
            stack_pointer: registers.stack_pointer(),
            frame_pointer: registers.get(Registers::FRAME_POINTER),
            link: arch::LINK_REGISTER.and_then(|number| registers.get(number)),
            is_interrupted: true,
            has_exact_stack_pointer: true,
        }
    }

    #[inline]
    pub fn caller(return_address: u64, stack_pointer: u64, frame_pointer: Option<u64>) -> Self {
        Self {
            address: arch::code_address(return_address).wrapping_sub(1),
            stack_pointer,
            frame_pointer,
            link: None,
            is_interrupted: false,
            has_exact_stack_pointer: true,
        }
    }

    /// For a caller, the address that it will be returned to.
    pub fn return_address(&self) -> u64 {
        self.address.wrapping_add(1)
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::new(self.address, self.stack_pointer);
        registers.set_or_forget(Registers::FRAME_POINTER, self.frame_pointer);
        registers
    }

    #[inline(always)]
    pub fn caller_by(&self, rule: Offsets, stack: &StackCopy) -> Result<Self, Stuck> {
        let add = |address: u64, offset: i32| address.wrapping_add_signed(offset.into());
        let frame_pointer = self.frame_pointer.ok_or(Stuck::UnknownFramePointer);
        let base = match rule.frame_pointer {
            _ if rule.from_frame_pointer => add(frame_pointer?, rule.base),
            Some(record) if !self.has_exact_stack_pointer => {
                add(frame_pointer?, record.wrapping_neg())
            }
            _ => add(self.stack_pointer, rule.base),
        };
        let return_address = match rule.return_address.map(|offset| add(base, offset)) {
            Some(slot) => stack.word(slot).ok_or_else(|| {
                let record = rule.frame_pointer.map(|offset| add(base, offset));
                let in_frame_record = record == self.frame_pointer && record == slot.checked_sub(8);
                Stuck::OutsideCopy { in_frame_record }
            })?,
            None if self.is_interrupted => self.link.ok_or(Stuck::UnknownLink)?,
            None => return Err(Stuck::NoProgress),
        };
        if base < self.stack_pointer.saturating_add(u64::from(!self.is_interrupted)) {
            return Err(Stuck::NoProgress);
        }
        if return_address == 0 {
            return Err(Stuck::NoCaller);
        }
        // Below the copy is the slot of a frame pointer that an epilogue has already restored.
        let slot =
            rule.frame_pointer.map(|offset| add(base, offset)).filter(|it| *it >= stack.start);
        Ok(Self::caller(return_address, base, slot.map_or(self.frame_pointer, |it| stack.word(it))))
    }
}
