//! Registers and signal frames on x86-64.

use super::StackCopy;
use crate::record::REGISTERS;
use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};

pub use framehop::x86_64::UnwindRegsX86_64 as Registers;

pub const REGISTER_MASK: u64 = 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

/// The instruction pointer and the other registers of a sample.
pub fn sampled(&[bp, sp, ip]: &[u64; REGISTERS]) -> (u64, Registers) {
    (ip, Registers::new(ip, sp, bp))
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
    Some(sampled(&[saved(libc::REG_RBP)?, saved(libc::REG_RSP)?, saved(libc::REG_RIP)?]))
}
