//! The `malloc` family.

use crate::next::Next;
use fxtrace::__heap as heap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// For each `name(arguments) -> result, else failure`, functions that call the next and the first of that name.
macro_rules! next_functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty, else $failure:expr;)*) => {
        $(pub mod $name {
            use super::*;

            pub static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));

            pub static FIRST: Next = Next::new(concat!(stringify!($name), "\0"));

            /// What the program itself would call: ours, unless its executable defines its own.
            #[allow(dead_code, reason = "only some functions have others built on them")]
            pub fn first($($argument: $type),*) -> $result {
                find_all();
                // SAFETY: this is the C library's type for the name, and the arguments are our caller's.
                unsafe { FIRST.get::<extern "C" fn($($type),*) -> $result>() }.map_or($failure, |it| it($($argument),*))
            }

            #[inline(always)]
            pub fn next($($argument: $type),*) -> $result {
                #[cold]
                #[inline(never)]
                fn before_start($($argument: $type),*) -> $result {
                    find_all();
                    // SAFETY: as below.
                    unsafe { NEXT.get::<Function>() }.map_or($failure, |it| it($($argument),*))
                }
                type Function = extern "C" fn($($type),*) -> $result;
                // SAFETY: this is the C library's type for the name, and the arguments are our caller's.
                match unsafe { NEXT.get::<Function>() } {
                    Some(function) => function($($argument),*),
                    None => before_start($($argument),*),
                }
            }
        })*

        /// The loader allocates before this library starts, and before there is a second thread. An older
        /// `dlsym` allocates too, and does without if that fails.
        pub fn find_all() {
            static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
            if !HAS_BEGUN.load(Relaxed) && !HAS_BEGUN.swap(true, Relaxed) {
                $($name::NEXT.find_in(libc::RTLD_NEXT);)*
                $($name::FIRST.find_in(libc::RTLD_DEFAULT);)*
            }
        }
    };
}

next_functions! {
    malloc(size: usize) -> *mut u8, else null_mut();
    free(block: *mut u8) -> (), else ();
    calloc(count: usize, size: usize) -> *mut u8, else null_mut();
    realloc(block: *mut u8, size: usize) -> *mut u8, else null_mut();
    posix_memalign(out: *mut *mut u8, alignment: usize, size: usize) -> c_int, else libc::ENOMEM;
    aligned_alloc(alignment: usize, size: usize) -> *mut u8, else null_mut();
    memalign(alignment: usize, size: usize) -> *mut u8, else null_mut();
    valloc(size: usize) -> *mut u8, else null_mut();
    pvalloc(size: usize) -> *mut u8, else null_mut();
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    heap::allocate(size, move |_| (malloc::next(size), true))
}

#[unsafe(no_mangle)]
extern "C" fn free(block: *mut u8) {
    heap::free(block, move || free::next(block));
}

#[unsafe(no_mangle)]
extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    heap::reallocate(block, size, move |_| (realloc::next(block, size), true))
}

#[unsafe(no_mangle)]
extern "C" fn reallocarray(block: *mut u8, count: usize, size: usize) -> *mut u8 {
    // No allocator can give the largest size, so an overflow fails as it should.
    realloc::first(block, count.saturating_mul(size))
}

/// C23's, which an allocator may define without calling `free`.
#[unsafe(no_mangle)]
extern "C" fn free_sized(block: *mut u8, _size: usize) {
    free::first(block);
}

#[unsafe(no_mangle)]
extern "C" fn free_aligned_sized(block: *mut u8, _alignment: usize, _size: usize) {
    free::first(block);
}

// A simple allocator builds the rest on its own `malloc`, which leads back here.

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    heap::allocate_unless_counted(count.saturating_mul(size), || calloc::next(count, size))
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    heap::allocate_unless_counted(size, || aligned_alloc::next(alignment, size))
}

#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    heap::allocate_unless_counted(size, || memalign::next(alignment, size))
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut u8 {
    heap::allocate_unless_counted(size, || valloc::next(size))
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut u8 {
    heap::allocate_unless_counted(size, || pvalloc::next(size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut u8, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    heap::allocate_unless_counted(size, || {
        error = posix_memalign::next(out, alignment, size);
        // SAFETY: a call that succeeds has written the block there.
        if error == 0 { unsafe { *out } } else { null_mut() }
    });
    error
}
