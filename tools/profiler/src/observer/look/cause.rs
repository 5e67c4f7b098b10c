//! Tells from a blocked thread's call and arguments what the thread waits for.

use super::memory::read_memory;
use fxtrace_format::stacks::WaitClass;
use fxtrace_ipc::procfs::{self, BlockedCall};

/// Parts of the names of the kernel's functions in which threads sleep. The first match counts.
const CHANNELS: [(&str, WaitClass); 24] = [
    ("futex", WaitClass::Lock),
    ("nanosleep", WaitClass::Timer),
    ("poll", WaitClass::Events),
    ("select", WaitClass::Events),
    ("pipe", WaitClass::Pipe),
    ("wait_for_partner", WaitClass::Pipe),
    ("fifo_open", WaitClass::Pipe),
    ("accept", WaitClass::Connection),
    ("unix_", WaitClass::Socket),
    ("sk_", WaitClass::Socket),
    ("sock_", WaitClass::Socket),
    ("tty_", WaitClass::Terminal),
    ("do_wait", WaitClass::Child),
    ("sigsuspend", WaitClass::Signal),
    ("sigtimedwait", WaitClass::Signal),
    ("pause", WaitClass::Signal),
    ("folio_", WaitClass::Disk),
    ("on_page", WaitClass::Disk),
    ("on_buffer", WaitClass::Disk),
    ("io_schedule", WaitClass::Disk),
    ("blk_", WaitClass::Disk),
    ("rq_qos", WaitClass::Disk),
    ("jbd2_", WaitClass::Disk),
    ("dirty_pages", WaitClass::Disk),
];

/// What a thread waits for, as far as its own process tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub syscall: &'static str,
    pub class: WaitClass,
    pub object: String,
    /// The descriptor of a pipe or a socket, and the text of its link. Its other end is yet to be found.
    pub endpoint: Option<(u32, String)>,
    pub peer_pid: Option<u32>,
    pub lock: Option<u64>,
    pub holder_tid: Option<u32>,
}

/// The name of a system call. Empty if the number is not known.
pub fn call_name(number: Option<usize>) -> &'static str {
    number.and_then(syscalls::Sysno::new).map_or("", |call| call.name())
}

impl Subject {
    /// All that can be said from the kernel's function in which a thread sleeps.
    pub fn of_channel(channel: &str) -> Self {
        match channel {
            "do_signal_stop" => Self::new(WaitClass::Signal, "a stop by a signal"),
            "ptrace_stop" => Self::new(WaitClass::Signal, "a debugger"),
            _ => {
                let known = CHANNELS.iter().find(|(part, _)| channel.contains(part));
                Self::new(known.map_or(WaitClass::Unknown, |(_, class)| *class), "")
            }
        }
    }

    pub fn of_call(pid: u32, tid: u32, call: &BlockedCall, channel: &str) -> Self {
        let by_channel = Self::of_channel(channel);
        // A stopped thread still shows the call that the stop cut short. A 32-bit program numbers its
        // calls differently.
        if !by_channel.object.is_empty() || call.stack_pointer <= u32::MAX.into() {
            return by_channel;
        }
        let syscall = match (call_name(call.number), by_channel.class) {
            // After an interruption, these three go on under another number, with the same arguments.
            ("restart_syscall", WaitClass::Timer) => "clock_nanosleep",
            ("restart_syscall", WaitClass::Lock) => "futex",
            ("restart_syscall", WaitClass::Events) => "poll",
            (name, _) => name,
        };
        let mut subject = Blocked { pid, tid }.subject(syscall, call.arguments);
        if subject.as_ref().is_some_and(|it| it.class == WaitClass::File)
            && by_channel.class == WaitClass::Pipe
        {
            subject = subject.map(|fifo| Self { class: WaitClass::Pipe, ..fifo });
        }
        Self { syscall, ..subject.unwrap_or(by_channel) }
    }

    fn new(class: WaitClass, object: &str) -> Self {
        Self { class, object: object.to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Copy)]
struct Blocked {
    pid: u32,
    tid: u32,
}

impl Blocked {
    fn subject(self, syscall: &str, arguments: [u64; 6]) -> Option<Subject> {
        let [first, second, third, ..] = arguments;
        let plain = |class| Some(Subject::new(class, ""));
        match syscall {
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev"
            | "pwrite64" | "pwritev" | "pwritev2" | "recvfrom" | "recvmsg" | "recvmmsg"
            | "sendto" | "sendmsg" | "sendmmsg" | "connect" | "sendfile" | "vmsplice"
            | "copy_file_range" | "fsync" | "fdatasync" | "syncfs" | "sync_file_range"
            | "fallocate" | "ftruncate" | "flock" | "fcntl" | "ioctl" | "getdents64" | "fstat"
            | "fadvise64" | "readahead" => self.descriptor(first),
            "accept" | "accept4" => {
                Some(Subject { class: WaitClass::Connection, ..self.descriptor(first)? })
            }
            "open" | "creat" | "stat" | "lstat" | "access" | "unlink" | "rename" | "mkdir"
            | "rmdir" | "truncate" | "readlink" | "statfs" | "execve" => self.path(first),
            "openat" | "openat2" | "newfstatat" | "fstatat" | "statx" | "faccessat"
            | "faccessat2" | "unlinkat" | "renameat" | "renameat2" | "mkdirat" | "readlinkat" => {
                self.path(second)
            }
            "sync" | "msync" | "io_getevents" => plain(WaitClass::Disk),
            "futex" => Some(self.futex(first, second as i32, third as u32)),
            "futex_waitv" | "futex_wait" | "semop" | "semtimedop" => plain(WaitClass::Lock),
            "nanosleep" | "clock_nanosleep" => plain(WaitClass::Timer),
            "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => plain(WaitClass::Signal),
            "wait4" => Some(self.child(first as i32)),
            "waitid" => {
                Some(self.child(if first as u32 == libc::P_PID { second as i32 } else { 0 }))
            }
            "vfork" => Some(self.child(0)),
            "poll" | "ppoll" => self.among(self.polled(first, second)),
            "select" | "pselect6" => self.among(self.selected(first as u32, [second, third])),
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" | "io_uring_enter" => {
                plain(WaitClass::Events)
            }
            _ => None,
        }
    }

    fn descriptor(self, number: u64) -> Option<Subject> {
        let target = procfs::descriptor_target(self.tid, number as u32)?;
        let is_terminal = ["/dev/pts/", "/dev/tty", "/dev/console", "/dev/ptmx"];
        let (class, has_path) = match target.split_once(':') {
            _ if is_terminal.iter().any(|start| target.starts_with(start)) => {
                (WaitClass::Terminal, true)
            }
            _ if target.starts_with('/') => (WaitClass::File, true),
            Some((kind @ ("pipe" | "socket"), _)) => {
                let class = if kind == "pipe" { WaitClass::Pipe } else { WaitClass::Socket };
                let endpoint = Some((number as u32, target));
                return Some(Subject { class, endpoint, ..Subject::default() });
            }
            Some((_, "[timerfd]")) => (WaitClass::Timer, false),
            Some((_, "[signalfd]")) => (WaitClass::Signal, false),
            Some((_, "[pidfd]") | ("pidfd", _)) => (WaitClass::Child, false),
            Some((_, "[eventfd]" | "[eventpoll]" | "inotify")) => (WaitClass::Events, false),
            _ => return None,
        };
        Some(Subject::new(class, if has_path { &target } else { "" }))
    }

    fn path(self, address: u64) -> Option<Subject> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = read_memory(self.tid, address, &mut bytes).ok()?;
        let path = std::ffi::CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
        Some(Subject::new(WaitClass::File, &path.to_string_lossy()))
    }

    /// A wait for no descriptor is a sleep, and a wait for one descriptor is as good as a read of it.
    fn among(self, descriptors: Option<Vec<u32>>) -> Option<Subject> {
        let single = match descriptors.as_deref() {
            Some([]) => Some(Subject::new(WaitClass::Timer, "")),
            Some(&[only]) => self.descriptor(only.into()),
            _ => None,
        };
        single.or(Some(Subject::new(WaitClass::Events, "")))
    }

    /// The descriptors in an array of `pollfd`, unless there are several.
    fn polled(self, address: u64, count: u64) -> Option<Vec<u32>> {
        match count {
            0 => Some(Vec::new()),
            1 => self.integers::<1>(address).map(Vec::from),
            _ => None,
        }
    }

    /// The descriptors below `limit` in two sets of `select`.
    fn selected(self, limit: u32, sets: [u64; 2]) -> Option<Vec<u32>> {
        let mut members = Vec::new();
        for address in sets.into_iter().filter(|address| *address != 0 && limit > 0) {
            let mut bytes = [0u8; libc::FD_SETSIZE / 8];
            let set = bytes.get_mut(..limit.div_ceil(8) as usize)?;
            read_memory(self.tid, address, set).ok()?;
            members.extend((0..limit).filter(|bit| set[*bit as usize / 8] >> (bit % 8) & 1 != 0));
        }
        members.dedup();
        Some(members)
    }

    fn child(self, wanted: i32) -> Subject {
        let only =
            || Some(<[u32; 1]>::try_from(procfs::thread_children(self.pid, self.tid)).ok()?[0]);
        // In a pid namespace of its own, the process has other numbers for its children than we do.
        let named = u32::try_from(wanted).ok().filter(|pid| procfs::parent(*pid) == Some(self.pid));
        let peer_pid = named.or_else(only);
        Subject { peer_pid, ..Subject::new(WaitClass::Child, "") }
    }

    fn futex(self, address: u64, operation: i32, expected: u32) -> Subject {
        const CONTENDED: u32 = 2;
        let is_thread = |tid: &u32| *tid > 0 && procfs::thread_name(self.pid, *tid).is_some();
        let is_private = operation & libc::FUTEX_PRIVATE_FLAG != 0;
        let holder_tid = match (operation & libc::FUTEX_CMD_MASK, self.integers::<4>(address)) {
            (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, Some([word, ..])) => {
                Some(word & libc::FUTEX_TID_MASK).filter(is_thread)
            }
            // glibc's mutex: the word, a count of recursions, the owner and a count of users.
            (libc::FUTEX_WAIT, Some([CONTENDED, 0..256, owner, 1..65536]))
                if expected == CONTENDED =>
            {
                Some(owner).filter(is_thread)
            }
            // `pthread_join` awaits the word that holds the thread's id until the kernel clears it.
            (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, _)
                if !is_private && expected > CONTENDED =>
            {
                Some(expected).filter(is_thread)
            }
            _ => None,
        };
        Subject { lock: Some(address), holder_tid, ..Subject::new(WaitClass::Lock, "") }
    }

    /// Integers that lie beyond readable memory are 0.
    fn integers<const N: usize>(self, address: u64) -> Option<[u32; N]> {
        let mut bytes = [[0; 4]; N];
        read_memory(self.tid, address, bytes.as_flattened_mut()).ok()?;
        Some(bytes.map(u32::from_ne_bytes))
    }
}
