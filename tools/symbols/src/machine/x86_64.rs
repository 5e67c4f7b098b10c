//! Registers and signal frames on x86-64.

use super::stack_copy::StackCopy;
use gimli::{Register, X86_64};

pub use framehop::x86_64::UnwindRegsX86_64 as Registers;

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;

/// The registers of a leaf frame.
pub fn sampled(all: &super::registers::Registers) -> Registers {
    Registers::new(
        all.program_counter(),
        all.stack_pointer(),
        all.get(FRAME_POINTER.0).unwrap_or(0),
    )
}

/// The registers of a caller, to which `return_address` leads.
pub fn returned(return_address: u64, sp: u64, bp: u64) -> Registers {
    Registers::new(return_address, sp, bp)
}

pub fn frame_pointer(registers: &Registers) -> u64 {
    registers.bp()
}

pub fn code_address(stored: u64) -> u64 {
    stored
}

/// What a signal interrupted, if the stack pointer is at something that looks like a `ucontext_t`.
#[inline]
pub fn interrupted(registers: &Registers, stack: &StackCopy) -> Option<(u64, Registers)> {
    /// After the flags, the link and the signal stack.
    const FIRST_REGISTER: u64 = 5;
    const USER_CODE_SEGMENT: u16 = 0x33;
    let saved = |register: i32| {
        stack.word(registers.sp().wrapping_add((FIRST_REGISTER + register as u64) * 8))
    };
    if saved(libc::REG_CSGSFS)? as u16 != USER_CODE_SEGMENT {
        return None;
    }
    let ip = saved(libc::REG_RIP)?;
    Some((ip, Registers::new(ip, saved(libc::REG_RSP)?, saved(libc::REG_RBP)?)))
}
