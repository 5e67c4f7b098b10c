//! Signal frames and instructions on aarch64.

use super::instructions::{Call, Prologue};
use super::registers::Registers;
use super::stack_copy::StackCopy;
use crate::files::u32_at;
use std::mem::offset_of;

/// The register in which a call leaves its return address.
pub const LINK_REGISTER: Option<u16> = Some(30);
/// `mov x8, #139; svc #0`
pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
/// `ret`
pub const RETURN: &[u8] = &[0xc0, 0x03, 0x5f, 0xd6];

/// The address that a stored return address leads to. Pointer authentication signs the high bits.
#[inline]
pub fn code_address(stored: u64) -> u64 {
    stored & ((1 << 48) - 1)
}

/// The registers that a signal interrupted, if `sp` is at something that looks like an `rt_sigframe`.
pub fn interrupted(sp: u64, stack: &StackCopy) -> Option<Registers> {
    const CONTEXT: usize = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext);
    /// x0 to x30, the stack pointer and the program counter, which is DWARF's order too.
    const X0: usize = CONTEXT + offset_of!(libc::mcontext_t, regs);
    /// The records that follow the registers start with the floating-point state's magic and size.
    const RECORDS: usize =
        (CONTEXT + offset_of!(libc::mcontext_t, pstate) + 8).next_multiple_of(16);
    const FLOATING_POINT_HEADER: u64 = 0x210_4650_8001;
    let saved = |offset: usize| stack.word(sp.wrapping_add(offset as u64));
    if saved(RECORDS)? != FLOATING_POINT_HEADER {
        return None;
    }
    let mut registers = Registers::new(0, 0);
    for number in Registers::FRAME_POINTER..=Registers::PROGRAM_COUNTER {
        registers.set(number, saved(X0 + usize::from(number) * 8)?);
    }
    Some(registers)
}

/// The call that ends `code`, which is the bytes before `return_address`. A direct call counts only if
/// `is_code` accepts its target.
pub fn call_before(
    code: &[u8; 8],
    return_address: u64,
    is_code: impl Fn(u64) -> bool,
) -> Option<Call> {
    let instruction = u32_at(code, 4)?;
    if instruction >> 26 == 0b10_0101 {
        // `bl`
        let target = branch_target(instruction, return_address);
        return is_code(target).then_some(Call::Direct(target));
    }
    // `blr`, and its variants that authenticate the target.
    (instruction & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
}

/// The target of the direct jump that ends `code`, which is the bytes before `end`.
pub fn jump_before(code: &[u8; 8], end: u64) -> Option<u64> {
    u32_at(code, 4)
        .filter(|instruction| instruction >> 26 == 0b101)
        .map(|it| branch_target(it, end))
}

/// A branch that ends at `end` has a signed count of instructions in its low 26 bits.
fn branch_target(instruction: u32, end: u64) -> u64 {
    end.wrapping_add_signed(i64::from((instruction << 6).cast_signed() >> 4) - 4)
}

/// What the first bytes of a function, `code`, have done once they have run.
pub fn prologue(code: &[u8]) -> Prologue {
    let mut prologue = Prologue::default();
    for instruction in instructions(code) {
        let immediate = (instruction >> 10 & 0xfff) << (12 * (instruction >> 22 & 1));
        match instruction & 0xff80_03ff {
            // `add x29, sp, #immediate`
            0x9100_03fd => {
                prologue = Prologue { sets_frame_pointer: true, locals_bytes: immediate }
            }
            // `sub sp, sp, #immediate`
            0xd100_03ff if prologue.sets_frame_pointer => prologue.locals_bytes += immediate,
            _ => {}
        }
    }
    prologue
}

/// The offset of the first instruction that lowers the stack pointer by a variable amount, as `alloca`
/// does: `sub sp, sp, REGISTER`, or `mov sp, REGISTER` from any register but the frame pointer.
pub fn variable_allocation(code: &[u8]) -> Option<usize> {
    let is_move = |it: u32| it & 0xffff_fc1f == 0x9100_001f && it >> 5 & 31 != 29;
    instructions(code)
        .position(|it| it & 0xffe0_e3ff == 0xcb20_63ff || is_move(it))
        .map(|at| at * 4)
}

/// The slot of the global offset table through which the PLT entry `code`, at `address`, jumps.
pub fn plt_slot(code: &[u8], address: u64) -> Option<u64> {
    // `adrp x16, page`, and then `ldr x17, [x16, #offset]`.
    let page = instructions(code).find(|instruction| instruction & 0x9f00_001f == 0x9000_0010)?;
    let load = instructions(code).find(|instruction| instruction & 0xffc0_03ff == 0xf940_0211)?;
    let pages = i64::from((page << 8).cast_signed() >> 13) << 2 | i64::from(page >> 29 & 3);
    (address & !0xfff).checked_add_signed((pages << 12) + i64::from(load >> 10 & 0xfff) * 8)
}

fn instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}
