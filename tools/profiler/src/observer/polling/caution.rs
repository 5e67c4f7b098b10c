//! Decides when a thread must not be stopped.
//!
//! A stop makes a large write to a full pipe or socket return what it has moved so far, as Ctrl-Z does.
//! That cannot be undone, and nothing tells from outside which call a running thread is in. So a thread
//! that shows signs of such calls is left alone for a while.

use crate::observer::look::Look;
use fxtrace_format::stacks::WaitClass;
use fxtrace_ipc::procfs::{self, ThreadStat};

const HOLD_NS: u64 = 1_000_000_000;
/// A pipe takes a write of this size whole or not at all.
const ATOMIC_BYTES: u64 = libc::PIPE_BUF as u64;
/// A write of this size fills a good part of a pipe.
const LARGE_BYTES: u64 = 32 << 10;

/// A thread's totals of input and output.
#[derive(Clone, Copy, Default)]
struct Transfers {
    reads: u64,
    writes: u64,
    /// What it wrote, other than to files on a disk.
    streamed_bytes: u64,
}

#[derive(Default)]
pub struct Caution {
    hold_until_ns: u64,
    /// An event loop's descriptors do not block, so its writes never sleep midway.
    is_event_loop: bool,
    transfers: Transfers,
    has_slept: bool,
}

impl Caution {
    pub fn note_sleep(&mut self) {
        self.has_slept = true;
    }

    pub fn note_look(&mut self, look: &Look, now_ns: u64) {
        self.is_event_loop |= look.is_of_event_loop();
        let is_stream =
            matches!(look.subject.class, WaitClass::Pipe | WaitClass::Socket | WaitClass::Terminal);
        if is_stream
            && look.call.is_some_and(|it| can_end_early(look.subject.syscall, it.arguments))
        {
            self.hold(now_ns, 0);
        }
    }

    /// Notes the call that a stop found the thread in.
    pub fn note_call(&mut self, tid: u32, syscall: &str, arguments: [u64; 6], now_ns: u64) {
        let is_stream = |target: String| !target.starts_with('/') || target.starts_with("/dev/pts");
        if !self.is_event_loop
            && can_end_early(syscall, arguments)
            && procfs::descriptor_target(tid, arguments[0] as u32).is_some_and(is_stream)
        {
            self.hold(now_ns, 0);
        }
    }

    /// Leaves the thread alone for long enough to read this many random bytes, and a while more.
    pub fn hold(&mut self, now_ns: u64, bytes: u64) {
        const NS_PER_BYTE: u64 = 20;
        self.hold_until_ns = now_ns + HOLD_NS + bytes.min(u32::MAX.into()) * NS_PER_BYTE;
    }

    pub fn allows_stop(&mut self, (pid, tid): (u32, u32), stat: &ThreadStat, now_ns: u64) -> bool {
        // Only a call that has to sleep ends early.
        if std::mem::take(&mut self.has_slept) && !self.is_event_loop {
            let keys = ["syscr", "syscw", "wchar", "write_bytes"];
            let [reads, writes, bytes, disk_bytes] = procfs::thread_numbers(pid, tid, "io", keys);
            let now = Transfers { reads, writes, streamed_bytes: bytes.saturating_sub(disk_bytes) };
            let before = std::mem::replace(&mut self.transfers, now);
            let new_writes = writes.saturating_sub(before.writes);
            let new_bytes = now.streamed_bytes.saturating_sub(before.streamed_bytes);
            if new_writes > 0 && new_bytes / new_writes >= LARGE_BYTES {
                self.hold(now_ns, 0);
            }
            // The totals leave out `send` and `recv`, and a call that has yet to return.
            if new_writes == 0 && reads == before.reads && stat.system_ticks > stat.user_ticks {
                return false;
            }
        }
        now_ns >= self.hold_until_ns
    }
}

/// Whether a call on a pipe or a socket can return after a part of its work.
fn can_end_early(syscall: &str, [_, _, third, fourth, ..]: [u64; 6]) -> bool {
    let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
    match syscall {
        "write" => third > ATOMIC_BYTES,
        "sendto" => third > ATOMIC_BYTES && !has(fourth, libc::MSG_DONTWAIT),
        "writev" | "pwritev2" | "sendmsg" | "sendmmsg" | "sendfile" => true,
        "recvfrom" => has(fourth, libc::MSG_WAITALL),
        "recvmsg" => has(third, libc::MSG_WAITALL),
        _ => false,
    }
}
