//! Registers and signal frames on x86-64.

use super::StackCopy;
use crate::record::REGISTERS;
use gimli::{Register, X86_64};

pub use framehop::x86_64::UnwindRegsX86_64 as Registers;

/// The general registers and the instruction pointer, by perf's numbers.
pub const REGISTER_MASK: u64 = 0xff_01ff;
/// DWARF's numbers for those, in a sample's order.
pub const SAMPLED: [u16; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;

/// The instruction pointer and the other registers of a sample.
pub fn sampled(&[_, _, _, _, _, _, bp, sp, ip, ..]: &[u64; REGISTERS]) -> (u64, Registers) {
    (ip, Registers::new(ip, sp, bp))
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
