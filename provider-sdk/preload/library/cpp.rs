//! C++'s `new` and `delete`. The standard library's call `malloc` and `free`, but jemalloc, tcmalloc and
//! mimalloc define their own, which do not.

use crate::c;
use crate::next::{Next, forget_loader_error};
use fxtrace::__heap as heap;
use std::ffi::c_void;

/// `std::nothrow_t const&`.
type Nothrow = *const c_void;

/// For each operator: its symbol, its arguments, how it is sampled, and what does its work if the
/// process has no definition that we can reach.
macro_rules! operators {
    ($($symbol:ident($($argument:ident: $type:ty),*) -> $result:ty = $sample:ident($first:ident), else $fallback:expr;)*) => {
        $(#[allow(non_snake_case, reason = "it is the operator's symbol")]
        mod $symbol {
            use super::*;

            pub static NEXT: Next = Next::new(concat!(stringify!($symbol), "\0"));

            #[allow(unused_variables, reason = "only an allocator has a use for some arguments")]
            extern "C-unwind" fn fallback($($argument: $type),*) -> $result {
                $fallback
            }

            #[unsafe(no_mangle)]
            extern "C-unwind" fn $symbol($($argument: $type),*) -> $result {
                loop {
                    // SAFETY: the symbol spells this type, and the arguments are our caller's.
                    match unsafe { NEXT.get::<extern "C-unwind" fn($($type),*) -> $result>() } {
                        Some(next) => return heap::$sample($first, move || next($($argument),*)),
                        None => find_late(&NEXT, fallback as *mut c_void),
                    }
                }
            }
        })*

        /// A C program has none of them, unless it loads a library later.
        pub fn find_all() {
            let _ = $($symbol::NEXT.find_in(libc::RTLD_NEXT))&&*;
        }
    };
}

operators! {
    _Znwm(size: usize) -> *mut u8 = allocate_unless_counted(size), else or_abort(c::malloc(size));
    _Znam(size: usize) -> *mut u8 = allocate_unless_counted(size), else or_abort(c::malloc(size));
    _ZdlPv(block: *mut u8) -> () = free(block), else c::free(block);
    _ZdaPv(block: *mut u8) -> () = free(block), else c::free(block);
    _ZnwmRKSt9nothrow_t(size: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else c::malloc(size);
    _ZnamRKSt9nothrow_t(size: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else c::malloc(size);
    _ZdlPvRKSt9nothrow_t(block: *mut u8, nothrow: Nothrow) -> () = free(block), else c::free(block);
    _ZdaPvRKSt9nothrow_t(block: *mut u8, nothrow: Nothrow) -> () = free(block), else c::free(block);
    _ZdlPvm(block: *mut u8, size: usize) -> () = free(block), else c::free(block);
    _ZdaPvm(block: *mut u8, size: usize) -> () = free(block), else c::free(block);
    _ZnwmSt11align_val_t(size: usize, alignment: usize) -> *mut u8 = allocate_unless_counted(size), else or_abort(aligned(size, alignment));
    _ZnamSt11align_val_t(size: usize, alignment: usize) -> *mut u8 = allocate_unless_counted(size), else or_abort(aligned(size, alignment));
    _ZnwmSt11align_val_tRKSt9nothrow_t(size: usize, alignment: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else aligned(size, alignment);
    _ZnamSt11align_val_tRKSt9nothrow_t(size: usize, alignment: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else aligned(size, alignment);
    _ZdlPvSt11align_val_t(block: *mut u8, alignment: usize) -> () = free(block), else c::free(block);
    _ZdaPvSt11align_val_t(block: *mut u8, alignment: usize) -> () = free(block), else c::free(block);
    _ZdlPvmSt11align_val_t(block: *mut u8, size: usize, alignment: usize) -> () = free(block), else c::free(block);
    _ZdaPvmSt11align_val_t(block: *mut u8, size: usize, alignment: usize) -> () = free(block), else c::free(block);
    _ZdlPvSt11align_val_tRKSt9nothrow_t(block: *mut u8, alignment: usize, nothrow: Nothrow) -> () = free(block), else c::free(block);
    _ZdaPvSt11align_val_tRKSt9nothrow_t(block: *mut u8, alignment: usize, nothrow: Nothrow) -> () = free(block), else c::free(block);
}

/// A C++ library that came in with a plugin, as Python's extensions do, is out of `RTLD_NEXT`'s reach.
#[cold]
fn find_late(next: &Next, fallback: *mut c_void) {
    let is_in_loaded = |name: &std::ffi::CStr| {
        // SAFETY: the name is a C string. The handle stays open, so the function stays loaded.
        let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        forget_loader_error();
        !library.is_null() && next.find_in(library)
    };
    if !next.find_in(libc::RTLD_NEXT)
        && ![c"libstdc++.so.6", c"libc++.so.1"].into_iter().any(is_in_loaded)
    {
        next.set(fallback);
    }
}

fn aligned(size: usize, alignment: usize) -> *mut u8 {
    c::aligned_alloc(alignment, size.checked_next_multiple_of(alignment).unwrap_or(usize::MAX))
}

/// Without a C++ library there is nothing to throw `std::bad_alloc` with.
fn or_abort(block: *mut u8) -> *mut u8 {
    if block.is_null() { std::process::abort() } else { block }
}
