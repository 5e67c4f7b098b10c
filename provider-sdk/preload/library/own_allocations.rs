//! The few allocations of this library itself, which stay out of the profile.
//!
//! Rust's `System` would call `malloc` by name. The compiler binds some of those calls to this library's
//! functions and leaves others to the loader, which may pick an executable's own allocator.

use crate::c::{free, malloc, posix_memalign};
use std::alloc::{GlobalAlloc, Layout};

#[global_allocator]
static ALLOCATOR: NextAllocator = NextAllocator;

struct NextAllocator;

// SAFETY: each block comes from the next allocator, with at least the layout's alignment, and returns to it.
unsafe impl GlobalAlloc for NextAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // A simple allocator may define little more than `malloc` and `free`.
        if layout.align() <= size_of::<usize>() {
            return malloc::next(layout.size());
        }
        let mut block = std::ptr::null_mut();
        posix_memalign::next(&mut block, layout.align(), layout.size());
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        free::next(block);
    }
}
