//! Copies the calling thread's registers and stack.
#![allow(unsafe_code)]

use std::cell::RefCell;

const COPY_BYTES: usize = 16 << 10;
/// The smallest page. The kernel copies whole pieces, and stops at the first that is not mapped.
const PIECE_BYTES: usize = 4 << 10;

thread_local! {
    /// Not on the stack, which may be a small one. The linker drops it from programs that take no stacks.
    static COPY: RefCell<[u8; COPY_BYTES]> = const { RefCell::new([0; _]) };
}

/// Calls `then` with the program counter, stack pointer and frame pointer, and with the stack if
/// `may_copy`. It fails in a signal handler that has interrupted another call.
#[inline(never)]
pub(crate) fn with_own(may_copy: bool, then: impl FnOnce(&[u64], &[u8])) -> Option<()> {
    let (program_counter, stack_pointer, frame_pointer): (u64, u64, u64);
    // SAFETY: these only read registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") program_counter, out("rcx") stack_pointer, out("rdx") frame_pointer, options(nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", out("x0") program_counter, out("x1") stack_pointer, out("x2") frame_pointer, options(nomem, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            (program_counter, stack_pointer, frame_pointer) = (0, 0, 0);
        }
    }
    // The copy is made by a callee, so this frame is still as the registers describe it.
    let taken = COPY.with(|copy| {
        let mut copy = copy.try_borrow_mut().ok()?;
        let length = if may_copy { read_memory(stack_pointer as usize, &mut copy[..]) } else { 0 };
        then(&[program_counter, stack_pointer, frame_pointer], &copy[..length]);
        Some(())
    });
    // Keeps the call above from becoming a jump that gives up the frame.
    std::hint::black_box(taken)
}

/// Copies from `start` up to the first page that cannot be read, and returns how many bytes that was.
fn read_memory(start: usize, copy: &mut [u8]) -> usize {
    let pieces: [_; COPY_BYTES / PIECE_BYTES] = std::array::from_fn(|nth| {
        let page = start / PIECE_BYTES * PIECE_BYTES + nth * PIECE_BYTES;
        let from = page.max(start);
        libc::iovec {
            iov_base: std::ptr::without_provenance_mut(from),
            iov_len: page + PIECE_BYTES - from,
        }
    });
    let to = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: copy.len() };
    // SAFETY: the kernel writes only within `copy`, and checks the other addresses. `errno` is put back.
    unsafe {
        let errno = *libc::__errno_location();
        let length = libc::process_vm_readv(
            super::thread::id().cast_signed(),
            &to,
            1,
            pieces.as_ptr(),
            pieces.len() as _,
            0,
        );
        *libc::__errno_location() = errno;
        length.try_into().unwrap_or(0)
    }
}
