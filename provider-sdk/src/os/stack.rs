//! Copies the calling thread's registers and stack, and other memory that may not be mapped.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::{AtomicBool, Ordering::*};

/// As much as fits in one event.
const COPY_BYTES: usize = 28 << 10;
/// The smallest page. The kernel copies whole pieces, and stops at the first that is not mapped.
const PIECE_BYTES: usize = 4 << 10;

/// Room for one copy. It is neither on the stack, which may be a small one, nor thread-local, which
/// glibc takes out of every thread's stack.
struct Scratch {
    is_taken: AtomicBool,
    bytes: UnsafeCell<[u8; COPY_BYTES]>,
}

// SAFETY: only the thread that has set `is_taken` reaches the bytes.
unsafe impl Sync for Scratch {}

/// Only those that are used at one time take memory. The linker drops them from programs that take no stacks.
static SCRATCH: [Scratch; 32] =
    [const { Scratch { is_taken: AtomicBool::new(false), bytes: UnsafeCell::new([0; _]) } }; _];

/// Calls `action` with room for a copy, or with none if too many threads are copying at once.
#[inline(always)]
pub(crate) fn with_scratch<T>(action: impl FnOnce(&mut [u8]) -> T) -> T {
    // Pairs with the store below.
    let Some(scratch) = SCRATCH.iter().find(|it| !it.is_taken.swap(true, Acquire)) else {
        return action(&mut []);
    };
    // SAFETY: this thread has taken it.
    let result = action(unsafe { &mut *scratch.bytes.get() });
    scratch.is_taken.store(false, Release);
    result
}

/// Calls `then` with the program counter, stack pointer and frame pointer, and with the stack.
#[inline(never)]
pub(crate) fn with_own(may_call_kernel: bool, then: &mut dyn FnMut(&[u64], &[u8])) {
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
    with_scratch(|copy| {
        let length = copy_stack(stack_pointer as usize, may_call_kernel, copy);
        then(&[program_counter, stack_pointer, frame_pointer], &copy[..length]);
    });
    // Keeps the calls above from becoming a jump that gives up the frame.
    std::hint::black_box(());
}

/// Replaces `copy` with the stack up to `end`, an address in a caller's frame, and gives the registers as
/// [`with_own`] does. That takes a system call only if `end` is far away, and so may be on another stack.
pub(crate) fn copy_own(end: usize, may_call_kernel: bool, copy: &mut Vec<u8>) -> [u64; 3] {
    const NEAR_BYTES: usize = 16 << 10;
    let (here, mut taken) = (0u8, [0; 3]);
    let is_near = end.wrapping_sub(std::ptr::from_ref(&here).addr()) <= NEAR_BYTES;
    with_own(may_call_kernel && !is_near, &mut |registers, stack| {
        taken.copy_from_slice(registers);
        let (start, length) = (taken[1] as usize, end.wrapping_sub(taken[1] as usize));
        copy.clear();
        if !is_near || length > COPY_BYTES {
            return copy.extend_from_slice(stack);
        }
        copy.reserve_exact(length);
        // SAFETY: both addresses are in live frames, too close together to be on two stacks. The
        // compiler must take the `asm!` to have written the copy, so its padding counts as initialized.
        unsafe {
            libc::memcpy(copy.as_mut_ptr().cast(), start as *const _, length);
            std::arch::asm!("/* {} */", in(reg) copy.as_mut_ptr(), options(nostack, preserves_flags));
            copy.set_len(length);
        }
    });
    taken
}

/// Copies the stack from `start` up, and returns how many bytes that was.
///
/// The thread may be on a coroutine's stack, whose end is not known. So the kernel makes the copy, until
/// one has shown that all from `start` to the top of the thread's own stack is mapped.
#[inline(never)]
fn copy_stack(start: usize, may_call_kernel: bool, copy: &mut [u8]) -> usize {
    thread_local! {
        static KNOWN_MAPPED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    }
    let (bottom, mut end) = KNOWN_MAPPED.get();
    if !(bottom..end).contains(&start) {
        let length = if may_call_kernel { read_memory(start, copy) } else { 0 };
        if length > 0 || start == 0 {
            let top =
                stack_tops().into_iter().find(|top| (start + 1..=start + length).contains(top));
            top.into_iter().for_each(|top| KNOWN_MAPPED.set((start, top)));
            return top.map_or(length, |top| top - start);
        }
        end = (start + 1).next_multiple_of(PIECE_BYTES);
    }
    let length = copy.len().min(end - start);
    // SAFETY: this is part of the thread's own stack or of this frame's page, and `copy` has the room.
    unsafe { libc::memcpy(copy.as_mut_ptr().cast(), start as *const _, length) };
    length
}

/// Addresses a little above all frames. The C library puts a thread's descriptor at the top of its stack,
/// and the kernel puts some random bytes at the top of the first thread's.
fn stack_tops() -> [usize; 2] {
    // SAFETY: neither call takes a pointer.
    unsafe { [libc::pthread_self() as usize, libc::getauxval(libc::AT_RANDOM) as usize] }
}

/// Copies from `start` up to the first page that cannot be read, and returns how many bytes that was.
pub(crate) fn read_memory(start: usize, copy: &mut [u8]) -> usize {
    let pieces: [_; COPY_BYTES / PIECE_BYTES] = std::array::from_fn(|nth| {
        let page = (start / PIECE_BYTES * PIECE_BYTES).wrapping_add(nth * PIECE_BYTES);
        let from = if nth == 0 { start } else { page };
        libc::iovec {
            iov_base: std::ptr::without_provenance_mut(from),
            iov_len: PIECE_BYTES - from % PIECE_BYTES,
        }
    });
    let to = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: copy.len() };
    let (thread, count) = (super::thread::id().cast_signed(), pieces.len() as _);
    // SAFETY: the kernel writes only within `copy`, and checks the other addresses.
    let read = || unsafe { libc::process_vm_readv(thread, &to, 1, pieces.as_ptr(), count, 0) };
    keeping_errno(read).try_into().unwrap_or(0)
}

/// Runs `action`, and puts `errno` back.
pub(crate) fn keeping_errno<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: the address is that of this thread's `errno`.
    let (place, errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = action();
    // SAFETY: likewise.
    unsafe { *place = errno };
    result
}
