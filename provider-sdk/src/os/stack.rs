//! Copies the calling thread's registers and stack, and other memory that may not be mapped.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::{AtomicBool, Ordering::*};

/// As much as fits in one event.
const COPY_BYTES: usize = 28 << 10;
/// The smallest page. The kernel copies whole pieces, and stops at the first that is not mapped.
const PIECE_BYTES: usize = 4 << 10;

thread_local! {
    /// The part of the thread's own stack, up to its top, that the kernel has been able to read.
    static KNOWN_MAPPED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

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

/// The program counter, stack pointer and frame pointer of the function that this is inlined into.
#[inline(always)]
fn registers() -> [u64; 3] {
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
    [program_counter, stack_pointer, frame_pointer]
}

/// Calls `then` with the [`registers`] and the stack.
#[inline(never)]
pub(crate) fn with_own(may_call_kernel: bool, then: &mut dyn FnMut(&[u64], &[u8])) {
    let registers = registers();
    // The copy is made by a callee, so this frame is still as the registers describe it.
    with_scratch(|copy| {
        let length = copy_stack(registers[1] as usize, may_call_kernel, copy);
        then(&registers, &copy[..length]);
    });
    // Keeps the calls above from becoming a jump that gives up the frame.
    std::hint::black_box(());
}

/// Replaces `copy` with the stack up to `end`, an address in a caller's frame, and gives the [`registers`].
#[inline(never)]
pub(crate) fn copy_own(end: usize, may_call_kernel: bool, copy: &mut Vec<u8>) -> [u64; 3] {
    let registers = registers();
    copy_frames(registers[1] as usize, end, may_call_kernel, copy);
    std::hint::black_box(registers)
}

/// `start` and `end` are in live frames, which may be on two stacks.
#[inline(never)]
fn copy_frames(start: usize, end: usize, may_call_kernel: bool, copy: &mut Vec<u8>) {
    /// Two frames that are this close together are on one stack.
    const NEAR_BYTES: usize = 16 << 10;
    let ((bottom, top), length) = (KNOWN_MAPPED.get(), end.wrapping_sub(start));
    copy.clear();
    if length > NEAR_BYTES && ![bottom, start, end, top].is_sorted() {
        return with_scratch(|room| {
            let length = copy_stack(start, may_call_kernel, room);
            copy.extend_from_slice(&room[..length]);
        });
    }
    let length = length.min(COPY_BYTES);
    copy.reserve_exact(length);
    // SAFETY: both addresses are on one stack, and `copy` has the room.
    unsafe {
        copy_bytes(start, copy.as_mut_ptr(), length);
        copy.set_len(length);
    }
}

/// Copies the stack from `start` up, and returns how many bytes that was.
///
/// The thread may be on a coroutine's stack, whose end is not known. There the kernel makes the copy.
#[inline(never)]
fn copy_stack(start: usize, may_call_kernel: bool, copy: &mut [u8]) -> usize {
    let (bottom, top) = KNOWN_MAPPED.get();
    let mut end = (bottom..top).contains(&start).then_some(top);
    if end.is_none() && may_call_kernel {
        end = find_own_top(start, copy);
        if end.is_none()
            && let length @ 1.. = read_memory(start, copy)
        {
            return length;
        }
    }
    let page_end = if start == 0 { 0 } else { (start + 1).next_multiple_of(PIECE_BYTES) };
    let length = copy.len().min(end.unwrap_or(page_end) - start);
    // SAFETY: this is part of the thread's own stack or of this frame's page, and `copy` has the room.
    unsafe { copy_bytes(start, copy.as_mut_ptr(), length) };
    length
}

/// Not `memcpy`, which AddressSanitizer intercepts: it would end the program for the gaps between its
/// variables. The compiler must take an `asm!` to have written the copy, so padding counts as initialized.
///
/// # Safety
/// `length` bytes can be read at `from` and written at `to`.
#[inline(always)]
unsafe fn copy_bytes(from: usize, to: *mut u8, length: usize) {
    // SAFETY: the caller promises it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") length => _, options(nostack, preserves_flags));
        #[cfg(not(target_arch = "x86_64"))]
        {
            type Byte = std::mem::MaybeUninit<u8>;
            for at in 0..length {
                to.add(at).cast::<Byte>().write(((from + at) as *const Byte).read_volatile());
            }
            std::arch::asm!("/* {} */", in(reg) to, options(nostack, preserves_flags));
        }
    }
}

/// The top of the thread's own stack, if all from `start` up to it can be read. `room` is overwritten.
#[cold]
fn find_own_top(start: usize, room: &mut [u8]) -> Option<usize> {
    const DEEPEST_BYTES: usize = 512 << 10;
    let is_above = |top: &usize| (1..=DEEPEST_BYTES).contains(&top.wrapping_sub(start));
    // The kernel puts some random bytes at the top of the first thread's stack, and the C library puts
    // any other thread's descriptor at the top of its stack.
    // SAFETY: neither call takes a pointer.
    let (first, other) = unsafe { (libc::getauxval(libc::AT_RANDOM), libc::pthread_self()) };
    let is_other = |top: &usize| is_above(top) && super::thread::id() != std::process::id();
    let top = Some(first as usize).filter(is_above).or(Some(other as usize).filter(is_other))?;
    let (known_bottom, known_top) = KNOWN_MAPPED.get();
    let mut read_to = start;
    while read_to < if known_top == top { known_bottom } else { top } {
        read_to += Some(read_memory(read_to, room)).filter(|length| *length > 0)?;
    }
    KNOWN_MAPPED.set((start, top));
    Some(top)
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
