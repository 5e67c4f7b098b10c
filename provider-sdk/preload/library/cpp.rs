//! C++'s `new` and `delete`. The standard library's call `malloc` and `free`, but jemalloc, tcmalloc and
//! mimalloc define their own, which do not.

use crate::c;
use crate::next::{Next, forget_loader_error};
use fxtrace::__heap as heap;
use fxtrace_ipc::heap::LIBRARY_NAME;
use std::ffi::{CStr, CString, c_int, c_void};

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
    _Znwm(size: usize) -> *mut u8 = allocate_unless_counted(size), else or_throw(c::malloc::first(size));
    _Znam(size: usize) -> *mut u8 = allocate_unless_counted(size), else or_throw(c::malloc::first(size));
    _ZdlPv(block: *mut u8) -> () = free(block), else c::free::first(block);
    _ZdaPv(block: *mut u8) -> () = free(block), else c::free::first(block);
    _ZnwmRKSt9nothrow_t(size: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else c::malloc::first(size);
    _ZnamRKSt9nothrow_t(size: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else c::malloc::first(size);
    _ZdlPvRKSt9nothrow_t(block: *mut u8, nothrow: Nothrow) -> () = free(block), else c::free::first(block);
    _ZdaPvRKSt9nothrow_t(block: *mut u8, nothrow: Nothrow) -> () = free(block), else c::free::first(block);
    _ZdlPvm(block: *mut u8, size: usize) -> () = free(block), else c::free::first(block);
    _ZdaPvm(block: *mut u8, size: usize) -> () = free(block), else c::free::first(block);
    _ZnwmSt11align_val_t(size: usize, alignment: usize) -> *mut u8 = allocate_unless_counted(size), else or_throw(aligned(size, alignment));
    _ZnamSt11align_val_t(size: usize, alignment: usize) -> *mut u8 = allocate_unless_counted(size), else or_throw(aligned(size, alignment));
    _ZnwmSt11align_val_tRKSt9nothrow_t(size: usize, alignment: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else aligned(size, alignment);
    _ZnamSt11align_val_tRKSt9nothrow_t(size: usize, alignment: usize, nothrow: Nothrow) -> *mut u8 = allocate_unless_counted(size), else aligned(size, alignment);
    _ZdlPvSt11align_val_t(block: *mut u8, alignment: usize) -> () = free(block), else c::free::first(block);
    _ZdaPvSt11align_val_t(block: *mut u8, alignment: usize) -> () = free(block), else c::free::first(block);
    _ZdlPvmSt11align_val_t(block: *mut u8, size: usize, alignment: usize) -> () = free(block), else c::free::first(block);
    _ZdaPvmSt11align_val_t(block: *mut u8, size: usize, alignment: usize) -> () = free(block), else c::free::first(block);
    _ZdlPvSt11align_val_tRKSt9nothrow_t(block: *mut u8, alignment: usize, nothrow: Nothrow) -> () = free(block), else c::free::first(block);
    _ZdaPvSt11align_val_tRKSt9nothrow_t(block: *mut u8, alignment: usize, nothrow: Nothrow) -> () = free(block), else c::free::first(block);
}

/// A C++ library that came in with a plugin, as Python's extensions do, is out of `RTLD_NEXT`'s reach.
#[cold]
fn find_late(next: &Next, fallback: *mut c_void) {
    let standard_libraries = [c"libstdc++.so.6", c"libc++.so.1"];
    let find = || {
        next.find_in(libc::RTLD_NEXT)
            || standard_libraries.iter().any(|name| find_in_loaded(next, name))
    };
    // The loader allocates as it searches.
    if !heap::unsampled(find) {
        next.set(fallback);
    }
}

fn find_in_loaded(next: &Next, name: &CStr) -> bool {
    // SAFETY: the name is a C string. The handle stays open, so the function stays loaded.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    forget_loader_error();
    !library.is_null() && next.find_in(library)
}

fn aligned(size: usize, alignment: usize) -> *mut u8 {
    c::aligned_alloc::first(
        alignment,
        size.checked_next_multiple_of(alignment).unwrap_or(usize::MAX),
    )
}

/// A plugin may have a C++ library linked into it. Its `new` throws `std::bad_alloc` for an absurd size.
fn or_throw(block: *mut u8) -> *mut u8 {
    static ANY_NEW: Next = Next::new("_Znwm\0");
    if !block.is_null() {
        return block;
    }
    loaded_libraries().iter().any(|name| find_in_loaded(&ANY_NEW, name));
    // SAFETY: the symbol spells this type.
    if let Some(new) = unsafe { ANY_NEW.get::<extern "C-unwind" fn(usize) -> *mut u8>() } {
        new(usize::MAX);
    }
    std::process::abort()
}

/// Without the executable and this library, either of which would lead back here.
fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn add(
        library: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives a library's description, and the pointer that it was given below.
        unsafe {
            (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into())
        };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    names.retain(|name| !name.is_empty() && !name.to_string_lossy().contains(LIBRARY_NAME));
    names
}
