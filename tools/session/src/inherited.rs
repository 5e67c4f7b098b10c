//! The state that this process was started with, which a launched command must start with too.
//!
//! Much changes it before the launch. Rust's runtime ignores SIGPIPE and opens `/dev/null` in place of
//! a closed standard descriptor, our signal handlers replace "ignore" (as `nohup` sets it), and the
//! profiler raises limits. The runtime does its part before `main`, so a constructor takes the copy.
#![allow(unsafe_code)]

use rustix::process::Signal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::OnceLock;

/// `RLIM_NLIMITS`.
const RESOURCES: usize = 16;

/// A set of signals as the kernel has it: signal 1 is bit 0.
type SignalSet = u64;
/// The kernel's `struct sigaction`, whose first word is the handler. The C library's wrapper hides
/// the two signals that it uses itself, which can be ignored like any other.
type Action = [usize; 4];

struct Inherited {
    ignored: SignalSet,
    blocked: SignalSet,
    limits: [libc::rlimit; RESOURCES],
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

// SAFETY: the loader calls each function in this section once, and `capture` needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static CONSTRUCTOR: extern "C" fn() = capture;

extern "C" fn capture() {
    let is_ignored = |signal: &i32| swap_action(*signal, None)[0] == libc::SIG_IGN;
    let limit = |resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the kernel fills in `limit`.
        unsafe { libc::getrlimit(resource as _, &mut limit) };
        limit
    };
    INHERITED.get_or_init(|| Inherited {
        ignored: (1..=64).filter(is_ignored).map(bit).sum(),
        blocked: swap_blocked(None),
        limits: std::array::from_fn(limit),
        // SAFETY: this only asks whether the descriptor is open.
        is_closed: [0, 1, 2].map(|number| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0),
    });
}

/// The set that holds only the signal with this number.
pub fn bit(signal: i32) -> SignalSet {
    1 << (signal - 1)
}

/// Whether this process was started with `signal` ignored.
pub fn is_ignored(signal: Signal) -> bool {
    INHERITED.get().is_some_and(|inherited| inherited.ignored & bit(signal.as_raw()) != 0)
}

/// Has `command` start with the inherited state. `redirected` lists the standard descriptors that it is given anew.
pub fn restore_in(command: &mut Command, redirected: &'static [i32]) {
    let Some(inherited) = INHERITED.get() else { return };
    let restore = move || {
        for signal in 1..=64 {
            let is_ignored = inherited.ignored & bit(signal) != 0;
            swap_action(
                signal,
                Some([if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]),
            );
        }
        for (resource, limit) in (0..).zip(&inherited.limits) {
            // SAFETY: the kernel only reads `limit`.
            unsafe { libc::setrlimit(resource, limit) };
        }
        for (number, is_closed) in (0..).zip(inherited.is_closed) {
            if is_closed && !redirected.contains(&number) {
                // SAFETY: this child is about to call `exec`, and uses no standard descriptor before that.
                unsafe { libc::close(number) };
            }
        }
        swap_blocked(Some(inherited.blocked));
        Ok(())
    };
    // SAFETY: `restore` makes only system calls, as the child of a process with threads must.
    unsafe { command.pre_exec(restore) };
}

/// Unblocks every signal on this thread. With SIGCHLD blocked, say, we would never see a command exit.
pub fn unblock_signals() {
    swap_blocked(Some(0));
}

/// With SIGCHLD ignored the kernel reaps our children itself, and waiting for one fails.
pub fn stop_ignoring_children() {
    if swap_action(libc::SIGCHLD, None)[0] == libc::SIG_IGN {
        swap_action(libc::SIGCHLD, Some([libc::SIG_DFL, 0, 0, 0]));
    }
}

/// Stops this process as Ctrl-Z does, and returns once it has been continued.
pub fn suspend() {
    let ours = swap_action(libc::SIGTSTP, Some([libc::SIG_DFL, 0, 0, 0]));
    // SAFETY: the default action runs none of our code.
    unsafe { libc::raise(libc::SIGTSTP) };
    swap_action(libc::SIGTSTP, Some(ours));
}

fn swap_action(signal: i32, new: Option<Action>) -> Action {
    let (mut old, new) = (Action::default(), new.as_ref().map_or(ptr::null(), ptr::from_ref));
    // SAFETY: both buffers are large enough. Callers pass no handler, or one that the kernel gave them.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<SignalSet>())
    };
    old
}

fn swap_blocked(new: Option<SignalSet>) -> SignalSet {
    let (mut old, new): (SignalSet, _) = (0, new.as_ref().map_or(ptr::null(), ptr::from_ref));
    // SAFETY: both sets have the size that is passed.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            new,
            &raw mut old,
            size_of::<SignalSet>(),
        )
    };
    old
}
