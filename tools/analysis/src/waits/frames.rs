//! What the names in a stack say: whose code a frame is, and what a waiting thread is after.

use crate::functions::file_name;
use fxtrace_format::stacks::Frame;
use std::sync::Arc;

/// Debug info may give an inlined function no module, so its file counts too.
const STANDARD_FUNCTIONS: [&str; 4] = ["core::", "std::", "alloc::", "__"];
const STANDARD_FILES: [&str; 3] = ["/rustc/", "library/", "/usr/include/"];
/// The binaries between any program and the kernel.
#[rustfmt::skip]
const SYSTEM_BINARIES: &[&str] = &[
    "[kernel", "[vdso", "libc.so", "libc-2.", "libpthread", "librt.so", "ld-linux", "ld-musl",
    "libstdc++", "libc++", "libgcc_s",
];
/// The starts of the names of a static C library's functions.
const SYSTEM_FUNCTIONS: &[&str] =
    &["_start", "_IO_", "pthread_", "sem_", "futex_", "lll_", "start_thread", "clone3"];
/// The starts of the names of functions that only pass a wait on.
#[rustfmt::skip]
const RUNTIME_FUNCTIONS: &[&str] = &[
    // Rust's runtimes and locks.
    "tokio::", "mio::", "parking_lot", "lock_api::", "crossbeam", "rayon", "futures_", "rustix::", "nix::",
    // Go's standard library, and Java's.
    "runtime.", "runtime/", "syscall.", "internal/", "os.", "io.", "bufio.", "net.", "sync.", "time.",
    "java.", "jdk.", "sun.",
];
/// The same for the files of inlined Rust functions, whose names may lack their paths.
const RUNTIME_FILES: &[&str] = &["/tokio-1.", "/mio-1.", "/mio-0.", "/parking_lot", "/rustix-"];
/// The starts of the names of the SDK's functions.
const SDK_FUNCTIONS: &[&str] = &["fxtrace::", "fxtrace_ipc::"];
/// The wrappers of system calls in a static C library.
#[rustfmt::skip]
const SYSTEM_CALLS: &[&str] = &[
    "syscall", "read", "write", "recv", "send", "recvfrom", "recvmsg", "sendto", "sendmsg", "open",
    "accept", "accept4", "connect", "poll", "ppoll", "select", "epoll_wait", "epoll_pwait", "fsync",
    "fdatasync", "flock", "fcntl", "wait4", "waitpid", "pause", "sleep", "usleep", "nanosleep",
    "clock_nanosleep", "clone",
];
/// Parts of the paths of installed code. A Python function's name ends in its path.
#[rustfmt::skip]
const INSTALLED_PATHS: &[&str] = &[
    "/usr/lib", "/usr/bin/", "/usr/sbin/", "/usr/local/lib", "/lib/x86_64-", "/lib/aarch64-",
    "/.cargo/", "/cargo/registry/", "/pkg/mod/", "/site-packages/", "/node_modules/", "/libpython",
    "/bin/python", "/libjvm.so",
];
/// Parts of the names of functions in which a thread waits to be given something.
#[rustfmt::skip]
const CONDITIONS: &[&str] = &[
    "pthread_cond_", "cnd_wait", "cnd_timedwait", "sem_wait", "sem_timedwait", "sem_clockwait",
    "condition_variable", "Condvar", "::mpmc::", "::mpsc::", "crossbeam_channel::", "thread::park",
    "Parker", "runtime::park::", "rayon_core::sleep::", "gomp_barrier", "gomp_team_barrier",
    "runtime.notesleep", "runtime.notetsleep",
];
/// The same for the files of inlined Rust functions, whose names may lack their paths.
const CONDITION_FILES: &[&str] = &["/condvar", "/mpmc/", "/thread_parking/", "/runtime/park.rs"];
const JOINS: &[&str] = &["pthread_join", "pthread_clockjoin", "pthread_timedjoin", "thrd_join"];
/// Threads of a language's runtime that sleep in a loop.
const HOUSEKEEPING: &[&str] = &["runtime.sysmon", "WatcherThread::", "background_thread"];

/// Whose code a frame is. A later variant says more to the user.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    System,
    /// An async runtime, a library of locks, or the standard library of Go or Java.
    Runtime,
    /// A library, an interpreter or a program that came from a package.
    Installed,
    User,
}

/// What a futex is used as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FutexUse {
    Lock,
    /// A condition variable, a semaphore, a channel or a parked thread.
    Condition,
    Join,
    /// There is no stack to tell by.
    Unknown,
}

/// The standard libraries' functions say less than their callers do.
pub fn is_standard_library(frame: &Frame) -> bool {
    let function = frame.function.trim_start_matches(['<', '&']);
    starts_with_any(function, &STANDARD_FUNCTIONS) || starts_with_any(&frame.file, &STANDARD_FILES)
}

/// Whether the frame is in the program's own code.
pub fn is_users(frame: &Frame) -> bool {
    let is_sdk = starts_with_any(frame.function.trim_start_matches('<'), SDK_FUNCTIONS);
    owner(frame) == Owner::User && !is_sdk && !frame.file.contains("provider-sdk/src/")
}

pub fn owner(frame: &Frame) -> Owner {
    let function = frame.function.trim_start_matches(['<', '&']);
    let is_system = is_standard_library(frame)
        || function.starts_with('[')
        || starts_with_any(file_name(&frame.module.path), SYSTEM_BINARIES)
        || starts_with_any(function, SYSTEM_FUNCTIONS)
        || (frame.file.is_empty() && SYSTEM_CALLS.contains(&function));
    let texts = [&frame.module.path, &frame.file, &frame.function];
    if is_system {
        Owner::System
    } else if starts_with_any(function, RUNTIME_FUNCTIONS)
        || contains_any(&frame.file, RUNTIME_FILES)
    {
        Owner::Runtime
    } else if texts.iter().any(|text| is_installed(text)) {
        Owner::Installed
    } else {
        Owner::User
    }
}

/// Judged by `callees`, the frames below the function that asked to wait.
pub(super) fn futex_use(callees: &[Arc<Frame>]) -> FutexUse {
    let has = |names| callees.iter().any(|frame| contains_any(&frame.function, names));
    if has(JOINS) {
        FutexUse::Join
    } else if has(CONDITIONS) || callees.iter().any(|it| contains_any(&it.file, CONDITION_FILES)) {
        FutexUse::Condition
    } else {
        FutexUse::Lock
    }
}

/// Whether the thread belongs to a language's runtime, or to the SDK, and not to the program.
pub(super) fn is_housekeeping(stack: &[Arc<Frame>]) -> bool {
    let outermost = stack.iter().find(|frame| owner(frame) > Owner::System);
    let is_sdk = |frame: &Arc<Frame>| {
        starts_with_any(frame.function.trim_start_matches(['<', '&']), SDK_FUNCTIONS)
    };
    outermost.is_some_and(is_sdk)
        || stack.iter().any(|frame| starts_with_any(&frame.function, HOUSEKEEPING))
}

/// This runs for every function of a profile, so it looks only where a file's or a folder's name starts.
fn is_installed(text: &str) -> bool {
    let mut from_slashes = text.match_indices('/').map(|(at, _)| &text[at..]);
    from_slashes.any(|rest| starts_with_any(rest, INSTALLED_PATHS))
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}
