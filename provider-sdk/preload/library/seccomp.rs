//! Keeps the SDK's system calls from a program that filters its own, which might be killed for one.

use crate::next::Next;
use fxtrace_ipc::heap::FILTERS_VARIABLE;
use fxtrace_ipc::process::{numbers_after, read_small_file};
use std::ffi::{c_int, c_long};

static PRCTL: Next = Next::new("prctl\0");
static SYSCALL: Next = Next::new("syscall\0");

/// False under a filter that an ancestor has added since the recording launched its command.
pub fn may_start() -> bool {
    // A first call in a signal handler could not ask the loader.
    [&PRCTL, &SYSCALL].iter().for_each(|next| _ = next.find_in(libc::RTLD_NEXT));
    let mut space = [0; 8 << 10];
    let filters =
        numbers_after(read_small_file(c"/proc/self/status", &mut space), "Seccomp_filters:").next();
    let at_launch = std::env::var(FILTERS_VARIABLE).ok().and_then(|count| count.parse().ok());
    filters.zip(at_launch).is_none_or(|(filters, at_launch)| filters <= at_launch)
}

/// # Safety
/// As for [`Next::get`].
unsafe fn found<F>(next: &Next) -> Option<F> {
    // SAFETY: the caller promises it.
    unsafe { next.get().or_else(|| next.find_in(libc::RTLD_NEXT).then(|| next.get())?) }
}

// Both are variadic in C. Linux passes such integer arguments like any others. A thread may be
// cancelled inside them.

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn prctl(
    option: c_int,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
) -> c_int {
    if option == libc::PR_SET_SECCOMP {
        fxtrace::__heap::note_seccomp_filter();
    }
    // SAFETY: this is the C library's type for the name, and the arguments are our caller's.
    unsafe {
        found::<unsafe extern "C-unwind" fn(c_int, ...) -> c_int>(&PRCTL)
            .map_or(-1, |next| next(option, a, b, c, d))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    if number == libc::SYS_seccomp
        || (number == libc::SYS_prctl && a as c_int == libc::PR_SET_SECCOMP)
    {
        fxtrace::__heap::note_seccomp_filter();
    }
    // SAFETY: likewise.
    unsafe {
        found::<unsafe extern "C-unwind" fn(c_long, ...) -> c_long>(&SYSCALL)
            .map_or(-1, |next| next(number, a, b, c, d, e, f))
    }
}
