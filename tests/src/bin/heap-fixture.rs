//! A program with `fxtrace::Heap`, which allocates known totals for each line of its input.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

const MIB: usize = 1 << 20;

/// Maps the blocks of 2 MiB itself, as jemalloc would, and leaves the others to `malloc`.
struct PartlyOwn;

// SAFETY: a block is freed in the way that its size says it was allocated.
unsafe impl GlobalAlloc for PartlyOwn {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: this maps fresh addresses, or passes the caller's promises on.
        unsafe {
            match layout.size() == 2 * MIB {
                true => libc::mmap(std::ptr::null_mut(), 2 * MIB, access, flags, -1, 0).cast(),
                false => System.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc`, with this layout.
        unsafe {
            match layout.size() == 2 * MIB {
                true => _ = libc::munmap(block.cast(), 2 * MIB),
                false => System.dealloc(block, layout),
            }
        }
    }
}

#[global_allocator]
static HEAP: fxtrace::Heap<PartlyOwn> = fxtrace::Heap::new(PartlyOwn);

/// Allocates 64 MiB, and leaves half of that live.
#[inline(never)]
fn small_blocks() {
    fxtrace::duration!("test", "small");
    for nth in 0..MIB / 4 {
        let block = black_box(Vec::<u8>::with_capacity(256));
        if nth % 2 == 0 {
            std::mem::forget(block);
        }
    }
}

/// Allocates 8 MiB, and leaves 2 MiB live. Its spans nest.
#[inline(never)]
fn mapped_blocks(depth: u32) {
    fxtrace::duration!("test", "mapped", "depth" => depth);
    let block = black_box(Vec::<u8>::with_capacity(2 * MIB));
    match depth {
        3 => std::mem::forget(block),
        _ => mapped_blocks(depth + 1),
    }
}

fn main() {
    fxtrace::init();
    println!("ready");
    for (_, line) in std::io::stdin().lines().zip(1..) {
        small_blocks();
        mapped_blocks(0);
        println!("done {line}.");
    }
}
