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
/// A call that waits for room sleeps again well within this much CPU time.
const AWAKE_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Caution {
    hold_until_ns: u64,
    /// An event loop's descriptors do not block, so its writes never sleep midway.
    is_event_loop: bool,
    /// The CPU time that it has yet to use without sleeping, to be out of the call that it last slept in.
    waking_ns: u64,
    /// Until when its sleeps are taken to be in the harmless call that it was last seen in.
    explained_until_ns: u64,
    /// Since when it has slept in each pass, in calls that no look has caught.
    unexplained_since_ns: Option<u64>,
    /// How many writes it had made when last asked, and their bytes, other than to files on a disk.
    written: [u64; 2],
}

impl Caution {
    pub fn note_activity(&mut self, has_slept: bool, running_ns: u64) {
        self.waking_ns =
            if has_slept { AWAKE_NS } else { self.waking_ns.saturating_sub(running_ns) };
    }

    pub fn note_look(&mut self, look: &Look, now_ns: u64) {
        self.is_event_loop |= look.is_of_event_loop();
        let is_stream =
            matches!(look.subject.class, WaitClass::Pipe | WaitClass::Socket | WaitClass::Terminal);
        match look.call.is_some_and(|it| can_end_early(look.subject.syscall, it.arguments)) {
            true if is_stream => self.hold(now_ns, 0),
            _ => self.explained_until_ns = now_ns + HOLD_NS,
        }
    }

    /// Notes the call that a stop found the thread in.
    pub fn note_call(&mut self, tid: u32, syscall: &str, arguments: [u64; 6], now_ns: u64) {
        let is_stream = |target: String| !target.starts_with('/') || target.starts_with("/dev/pts");
        if !self.is_event_loop
            && can_end_early(syscall, arguments)
            && procfs::descriptor_target(tid, arguments[0] as u32).is_some_and(is_stream)
            && !procfs::is_nonblocking(tid, arguments[0] as u32)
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
        let unexplained_since_ns = self.unexplained_since_ns.take().unwrap_or(now_ns);
        // Only a call that has to sleep ends early.
        if self.waking_ns > 0 && !self.is_event_loop {
            let keys = ["syscw", "wchar", "write_bytes"];
            let [writes, bytes, disk_bytes] = procfs::thread_numbers(pid, tid, "io", keys);
            let now = [writes, bytes.saturating_sub(disk_bytes)];
            let before = std::mem::replace(&mut self.written, now);
            let [writes, bytes] = [0, 1].map(|index| now[index].saturating_sub(before[index]));
            if writes > 0 && bytes / writes >= LARGE_BYTES {
                self.hold(now_ns, 0);
            }
            // Those totals leave out `send` and `recv`, and a call that has yet to return. A thread that
            // mostly computes, and that no look has caught asleep for so long, is in no such call.
            if now_ns >= self.explained_until_ns {
                self.unexplained_since_ns = Some(unexplained_since_ns);
                if now_ns < unexplained_since_ns + HOLD_NS || stat.system_ticks > stat.user_ticks {
                    return false;
                }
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
