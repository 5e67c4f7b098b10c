//! Signal frames and instructions on x86-64.

use super::instructions::{Call, Prologue};
use super::registers::Registers;
use super::stack_copy::StackCopy;
use crate::files::u32_at;
use memchr::memmem::find;

/// A call leaves its return address on the stack, not in a register.
pub const LINK_REGISTER: Option<u16> = None;
/// `mov $15, %rax; syscall`
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `ret`
pub const RETURN: &[u8] = &[0xc3];

const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const PAGE_BYTES: u32 = 4096;

/// The address that a stored return address leads to.
#[inline]
pub fn code_address(stored: u64) -> u64 {
    stored
}

/// The registers that a signal interrupted, if `sp` is at something that looks like a `ucontext_t`.
pub fn interrupted(sp: u64, stack: &StackCopy) -> Option<Registers> {
    /// After the flags, the link and the signal stack.
    const FIRST_REGISTER: u64 = 5;
    const USER_CODE_SEGMENT: u16 = 0x33;
    let saved = |register: i32| stack.word(sp.wrapping_add((FIRST_REGISTER + register as u64) * 8));
    if saved(libc::REG_CSGSFS)? as u16 != USER_CODE_SEGMENT {
        return None;
    }
    let mut registers = Registers::new(saved(libc::REG_RIP)?, saved(libc::REG_RSP)?);
    registers.set(Registers::FRAME_POINTER, saved(libc::REG_RBP)?);
    Some(registers)
}

/// The call that ends `code`, which is the bytes before `return_address`. Instructions cannot be told
/// apart backwards, so a direct call counts only if `is_code` accepts its target.
pub fn call_before(
    code: &[u8; 8],
    return_address: u64,
    is_code: impl Fn(u64) -> bool,
) -> Option<Call> {
    let target = return_address.wrapping_add_signed(u32_at(code, 4)?.cast_signed().into());
    if code[3] == 0xe8 && is_code(target) {
        return Some(Call::Direct(target));
    }
    // An indirect call is 0xff, a ModRM byte whose middle field is 2, and what that byte asks for.
    let is_indirect = (2..=7).any(|length| {
        let [0xff, mod_rm, rest @ ..] = &code[code.len() - length..] else { return false };
        let (mode, has_index) = (mod_rm >> 6, mod_rm >> 6 != 3 && mod_rm & 7 == 4);
        let base = if has_index { rest.first().unwrap_or(&0) } else { mod_rm } & 7;
        let displacement = match (mode, base) {
            (0, 5) | (2, _) => 4,
            (1, _) => 1,
            _ => 0,
        };
        mod_rm >> 3 & 7 == 2 && rest.len() == usize::from(has_index) + displacement
    });
    is_indirect.then_some(Call::Indirect)
}

/// The target of the direct jump that ends `code`, which is the bytes before `end`.
pub fn jump_before(code: &[u8; 8], end: u64) -> Option<u64> {
    match *code {
        [.., 0xe9, _, _, _, _] => end.checked_add_signed(u32_at(code, 4)?.cast_signed().into()),
        [.., 0xeb, distance] => end.checked_add_signed(distance.cast_signed().into()),
        _ => None,
    }
}

/// What the first bytes of a function, `code`, have done once they have run.
pub fn prologue(code: &[u8]) -> Prologue {
    let code = code.strip_prefix(END_BRANCH).unwrap_or(code);
    let first_allocation = allocation(code);
    let (before, mut rest) = code.split_at(first_allocation.map_or(code.len(), |(at, _)| at));
    // `push %rbp`, and then `mov %rsp, %rbp`.
    let sets_frame_pointer = code.starts_with(&[0x55]) && find(before, b"\x48\x89\xe5").is_some();
    // A large frame is made a page at a time. A loop first puts its limit in r11, by `sub` or `lea`.
    let operand = |opcode: &[u8]| u32_at(before, find(before, opcode)? + opcode.len());
    let looped =
        operand(b"\x49\x81\xeb").or_else(|| Some(operand(b"\x4c\x8d\x9c\x24")?.wrapping_neg()));
    let mut locals_bytes = looped.map_or(0, |bytes| bytes.saturating_sub(PAGE_BYTES));
    while let Some((at, bytes)) = allocation(rest).filter(|(at, _)| *at < 24) {
        locals_bytes = locals_bytes.saturating_add(bytes);
        rest = if bytes == PAGE_BYTES { &rest[at + 1..] } else { &[] };
    }
    Prologue { sets_frame_pointer, locals_bytes }
}

/// The offset of the first instruction that lowers the stack pointer by a constant, and the constant.
fn allocation(code: &[u8]) -> Option<(usize, u32)> {
    (0..code.len()).find_map(|at| match code[at..] {
        [0x48, 0x83, 0xec, bytes @ ..0x80, ..] => Some((at, bytes.into())),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some((at, 0x80)),
        [0x48, 0x81, 0xec, ..] => Some((at, u32_at(code, at + 3)?)),
        _ => None,
    })
}

/// The offset of the first instruction that lowers the stack pointer by a variable amount, as `alloca`
/// does: `sub %REGISTER, %rsp`, or `mov %REGISTER, %rsp` from any register but the frame pointer.
pub fn variable_allocation(code: &[u8]) -> Option<usize> {
    code.array_windows().position(|instruction| match *instruction {
        [0x48, 0x89, 0xec] => false,
        [0x48 | 0x4c, 0x29 | 0x89, mod_rm] => mod_rm & 0xc7 == 0xc4,
        _ => false,
    })
}

/// The slot of the global offset table through which the PLT entry `code`, at `address`, jumps.
pub fn plt_slot(code: &[u8], address: u64) -> Option<u64> {
    let end = find(code, &[0xff, 0x25])? + 6;
    address.checked_add_signed(end as i64 + i64::from(u32_at(code, end - 4)?.cast_signed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        let call = |tail: &[u8]| {
            let code = [&[0x90; 8], tail].concat();
            call_before(code.last_chunk().unwrap(), 0x1000, |target| target < 0x2000)
        };
        assert_eq!(call(b"\xe8\x00\xff\xff\xff"), Some(Call::Direct(0xf00)));
        for indirect in [
            &b"\xff\xd0"[..],
            b"\x41\xff\x14\x24",
            b"\xff\x50\x10",
            b"\xff\x54\x24\x08",
            b"\xff\x15\x01\x02\x03\x04",
            b"\xff\x14\xc5\x01\x02\x03\x04",
        ] {
            assert_eq!(call(indirect), Some(Call::Indirect), "{indirect:x?}");
        }
        for other in [&b"\xc3"[..], b"\xff\xe0", b"\xff\xd0\x90", b"\xe8\x00\x00\x00\x10"] {
            assert_eq!(call(other), None, "{other:x?}");
        }
    }

    #[test]
    fn prologues_give_the_frame_pointer_and_the_locals() {
        let read = |code: &[u8]| (prologue(code).sets_frame_pointer, prologue(code).locals_bytes);
        assert_eq!(read(b"\x55\x48\x89\xe5\x53\x48\x83\xec\x28"), (true, 0x28));
        assert_eq!(read(b"\x55\x48\x83\xec\x10\x48\x89\xe5"), (false, 0x10));
        let probed = b"\x48\x81\xec\0\x10\0\0\x48\x83\x0c\x24\0\x48\x83\xec\x10";
        assert_eq!(read(probed), (false, 0x1010));
        assert_eq!(read(&[b"\x49\x81\xeb\0\0\x01\0", &probed[..]].concat()), (false, 0x10010));
    }
}
