//! Reads a stopped thread's registers, and undoes what the stop did to a call that it was in.
//!
//! To a system call, a stop looks like a signal with no handler. The kernel starts most calls again by
//! itself, with the time that is left. The rest are started again here.

use super::os::{self, Request};
use crate::observer::look::call_name;
use fxtrace_ipc::procfs;
use fxtrace_symbols::Registers;
use std::io;

/// On other CPUs the kernel overwrites an argument with the result, so a call cannot be started again.
pub const CAN_RESTART_CALLS: bool = cfg!(target_arch = "x86_64");

/// As a result, this starts a call again. If a signal's handler runs first, it becomes `EINTR` instead.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// This starts a call again in any case.
const RESTART: i64 = -513;

/// The calls that signal(7) says fail with `EINTR` after a stop, and their relatives. None of them has
/// had any effect when it fails so, unlike `close`.
const FAIL_AFTER_STOP: [&str; 25] = [
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "rt_sigtimedwait",
    "semop",
    "semtimedop",
    "io_getevents",
    "io_uring_enter",
    "accept",
    "accept4",
    "connect",
    "read",
    "readv",
    "preadv2",
    "recvfrom",
    "recvmsg",
    "recvmmsg",
    "write",
    "writev",
    "pwritev2",
    "sendto",
    "sendmsg",
    "sendmmsg",
    "sendfile",
    "splice",
];
/// Reads of these end early at a stop, and can be repeated with no effect.
const ENDLESS_DEVICES: [&str; 4] = ["/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub struct Interrupted {
    pub registers: Registers,
    /// The call that the thread is returning from, or nothing.
    pub syscall: &'static str,
    pub arguments: [u64; 6],
    /// The size of a read that had to start afresh.
    pub repeated_bytes: Option<u64>,
    result: i64,
    result_offset: usize,
}

impl Interrupted {
    pub fn restore(tid: u32) -> io::Result<Self> {
        let mut call = Self::new(&os::registers(tid)?)?;
        let [first, second, third, ..] = call.arguments;
        let is_short =
            |wanted: u64| u64::try_from(call.result).is_ok_and(|got| 0 < got && got < wanted);
        let is_endless = |path: String| ENDLESS_DEVICES.contains(&path.as_str());
        call.repeated_bytes = match call.syscall {
            "getrandom" => is_short(second).then_some(second),
            "read" | "pread64" if is_short(third) && call.result % 4096 == 0 => {
                procfs::descriptor_target(tid, first as u32)
                    .is_some_and(is_endless)
                    .then_some(third)
            }
            _ => None,
        };
        let has_failed = call.result == -i64::from(libc::EINTR);
        if has_failed && FAIL_AFTER_STOP.contains(&call.syscall) {
            os::ptrace(tid, Request::SetRegister(call.result_offset, RESTART_UNLESS_HANDLED))?;
        } else if call.repeated_bytes.is_some() {
            os::ptrace(tid, Request::SetRegister(call.result_offset, RESTART))?;
        }
        Ok(call)
    }

    #[cfg(target_arch = "x86_64")]
    fn new(all: &libc::user_regs_struct) -> io::Result<Self> {
        let mut registers = Registers::new(all.rip, all.rsp);
        let by_dwarf_number = [
            all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8, all.r9,
            all.r10, all.r11, all.r12, all.r13, all.r14, all.r15,
        ];
        (0..).zip(by_dwarf_number).for_each(|(number, value)| registers.set(number, value));
        Ok(Self {
            registers,
            syscall: call_name(usize::try_from(all.orig_rax.cast_signed()).ok()),
            arguments: [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9],
            repeated_bytes: None,
            result: all.rax.cast_signed(),
            result_offset: std::mem::offset_of!(libc::user_regs_struct, rax),
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn new(_: &libc::user_regs_struct) -> io::Result<Self> {
        let _ = call_name;
        Err(io::ErrorKind::Unsupported.into())
    }
}
