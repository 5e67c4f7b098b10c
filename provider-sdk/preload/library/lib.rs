//! Makes an unchanged program a provider, and passes its allocator's calls through the SDK's sampler.
//!
//! Each function here stands in front of the next one of its name, which does the work. So the program
//! keeps its own allocator, be that the C library's or a preloaded one.
#![allow(unsafe_code)]

mod c;
mod cpp;
mod next;
mod own_allocations;
mod seccomp;
#[cfg(target_arch = "x86_64")]
mod thread_locals;

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    // SAFETY: the address is that of this thread's `errno`, which a program may expect to start as it was.
    let errno = unsafe { *libc::__errno_location() };
    c::find_all();
    cpp::find_all();
    if seccomp::may_start() {
        fxtrace::init();
    }
    // SAFETY: likewise.
    unsafe { *libc::__errno_location() = errno };
}

/// Lets a program's own `fxtrace::Heap` see that this library has counted an allocation.
#[unsafe(no_mangle)]
extern "C" fn fxtrace_heap_counted_bytes() -> u64 {
    fxtrace::__heap::counted_bytes()
}
