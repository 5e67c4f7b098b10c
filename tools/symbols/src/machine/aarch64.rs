//! Registers and signal frames on aarch64.

use super::stack_copy::StackCopy;
use framehop::aarch64::PtrAuthMask;
use gimli::{AArch64, Register};

pub use framehop::aarch64::UnwindRegsAarch64 as Registers;

pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
/// Pointer authentication signs return addresses in the bits above these.
const ADDRESS_BITS: PtrAuthMask = PtrAuthMask((1 << 48) - 1);

/// The registers of a leaf frame.
pub fn sampled(all: &super::registers::Registers) -> Registers {
    let [fp, lr] = [29, 30].map(|number| all.get(number).unwrap_or(0));
    returned(lr, all.stack_pointer(), fp)
}

/// The registers of a caller, to which `return_address` leads.
pub fn returned(return_address: u64, sp: u64, fp: u64) -> Registers {
    Registers::new_with_ptr_auth_mask(ADDRESS_BITS, return_address, sp, fp)
}

pub fn frame_pointer(registers: &Registers) -> u64 {
    registers.fp()
}

pub fn code_address(stored: u64) -> u64 {
    ADDRESS_BITS.strip_ptr_auth(stored)
}

/// What a signal interrupted, if the stack pointer is at something that looks like an `rt_sigframe`.
#[inline]
pub fn interrupted(registers: &Registers, stack: &StackCopy) -> Option<(u64, Registers)> {
    use std::mem::offset_of;
    const CONTEXT: usize = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext);
    const X29: usize = CONTEXT + offset_of!(libc::mcontext_t, regs) + 29 * 8;
    /// The records that follow the registers start with the floating-point state's magic and size.
    const RECORDS: usize =
        (CONTEXT + offset_of!(libc::mcontext_t, pstate) + 8).next_multiple_of(16);
    const FLOATING_POINT_HEADER: u64 = 0x210_4650_8001;
    let saved = |offset: usize| stack.word(registers.sp().wrapping_add(offset as u64));
    if saved(RECORDS)? != FLOATING_POINT_HEADER {
        return None;
    }
    Some((saved(X29 + 24)?, returned(saved(X29 + 8)?, saved(X29 + 16)?, saved(X29)?)))
}
