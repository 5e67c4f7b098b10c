//! The wrapper for a Rust program's global allocator.
#![allow(unsafe_code)]

use super::sampler;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::OnceLock;

/// [`sampler::counted_bytes`] of the library that `trace record --heap` preloads, if that is loaded.
static PRELOADED_COUNT: OnceLock<extern "C" fn() -> u64> = OnceLock::new();

/// A global allocator that `trace record --heap` can profile, at any time after [`init`](crate::init).
///
/// It passes every call on to the allocator that it wraps. With no such recording, that costs one load
/// for each call.
///
/// ```
/// use std::alloc::System;
///
/// #[global_allocator]
/// static HEAP: fxtrace::Heap<System> = fxtrace::Heap::new(System);
///
/// fxtrace::init();
/// ```
#[derive(Debug, Default)]
pub struct Heap<A = System>(A);

impl<A> Heap<A> {
    /// Wraps any allocator, such as `System`, jemalloc's or mimalloc's.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

// SAFETY: each call goes to the wrapped allocator, with its arguments and its result unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        sampler::allocate(layout.size(), counted_once(move || unsafe { self.0.alloc(layout) }))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        sampler::allocate(
            layout.size(),
            counted_once(move || unsafe { self.0.alloc_zeroed(layout) }),
        )
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise.
        let inner = counted_once(move || unsafe { self.0.realloc(block, layout, size) });
        sampler::reallocate(block, size, inner)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        sampler::free(block, move || unsafe { self.0.dealloc(block, layout) });
    }
}

/// Leaves an allocation to the preloaded library if it passes through that library's `malloc`.
#[inline(always)]
fn counted_once(inner: impl FnOnce() -> *mut u8) -> impl FnOnce(bool) -> (*mut u8, bool) {
    move |is_due| {
        let before = is_due.then(preloaded_count);
        (inner(), before.is_some_and(|before| before == preloaded_count()))
    }
}

#[inline(never)]
fn preloaded_count() -> Option<u64> {
    /// Tells `trace` that a binary has a [`Heap`].
    #[unsafe(link_section = "fxtrace_heap")]
    static MARK: u8 = 1;
    std::hint::black_box(&MARK);
    PRELOADED_COUNT.get().map(|count| count())
}

/// For `init`. The loader takes a lock for this, so an allocator must not ask.
pub(crate) fn find_preloaded_library() {
    if cfg!(target_feature = "crt-static") || std::env::var_os("LD_PRELOAD").is_none() {
        return;
    }
    // SAFETY: the library gives this name to a function of this type. `dlerror` clears a failure.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"fxtrace_heap_counted_bytes".as_ptr());
        match std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> u64>>(found) {
            Some(count) => _ = PRELOADED_COUNT.set(count),
            None => _ = libc::dlerror(),
        }
    }
}
