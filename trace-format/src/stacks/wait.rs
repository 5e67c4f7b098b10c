//! What a sample of a blocked thread says beyond its stack.

use std::sync::Arc;

/// A stretch of time for which a thread was blocked. It starts at its sample's time.
///
/// A wait that is still going on when a file must be complete is written in pieces. Each piece
/// starts where the previous one ended, and all but the first are `continued`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// How long it lasted. The sample's weight is larger if only some such waits were looked at.
    pub length_ns: u64,
    /// Whether the thread was already blocked when this piece began.
    pub continued: bool,
    /// Whether the thread was still blocked when this piece ended.
    pub unfinished: bool,
    /// The call and its object. Waits that are alike share one allocation.
    pub cause: Arc<WaitCause>,
    /// The process at the other end of the pipe or socket, or the awaited child.
    pub peer_pid: Option<u32>,
    /// Tells the locks of one process apart: the address of the futex word.
    pub lock: Option<u64>,
    /// The thread that held the lock, if the lock says so.
    pub holder_tid: Option<u32>,
}

/// What a thread was blocked in, and on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WaitCause {
    /// The system call, such as `fsync`. Empty if the thread was in none, as during a page fault.
    pub syscall: String,
    /// The sort of object.
    pub class: WaitClass,
    /// Which one, such as a path or `127.0.0.1:6379`. Empty if the class says all that is known.
    pub object: String,
}

/// The sort of object that a thread waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitClass {
    /// None of the others, or not known.
    #[default]
    Unknown,
    /// A file, or a lock on it.
    File,
    /// The disk, with no file known.
    Disk,
    /// A pipe or a FIFO.
    Pipe,
    /// A connected socket.
    Socket,
    /// A new connection to a listening socket.
    Connection,
    /// A terminal.
    Terminal,
    /// A futex: a mutex, a condition variable, a channel or a thread to join.
    Lock,
    /// A sleep or a timer.
    Timer,
    /// A child process.
    Child,
    /// A signal, which includes being stopped by one.
    Signal,
    /// Any of several descriptors, in `epoll_wait`, `poll`, `select` or `io_uring_enter`.
    Events,
}

/// Each class with its name and its words, in the order of the variants.
const CLASSES: [(WaitClass, &str, &str); 12] = [
    (WaitClass::Unknown, "unknown", ""),
    (WaitClass::File, "file", "a file"),
    (WaitClass::Disk, "disk", "the disk"),
    (WaitClass::Pipe, "pipe", "a pipe"),
    (WaitClass::Socket, "socket", "a socket"),
    (WaitClass::Connection, "connection", "a new connection"),
    (WaitClass::Terminal, "terminal", "the terminal"),
    (WaitClass::Lock, "lock", "a lock"),
    (WaitClass::Timer, "timer", "a timer"),
    (WaitClass::Child, "child", "a child"),
    (WaitClass::Signal, "signal", "a signal"),
    (WaitClass::Events, "events", "events"),
];

impl WaitClass {
    /// The name in the file, such as `lock`.
    pub fn name(self) -> &'static str {
        CLASSES[self as usize].1
    }

    /// What can follow "waiting for", such as `a lock`. Empty for [`Self::Unknown`].
    pub fn words(self) -> &'static str {
        CLASSES[self as usize].2
    }

    pub(super) fn named(name: &str) -> Self {
        CLASSES.iter().find(|(_, known, _)| *known == name).map_or(Self::Unknown, |row| row.0)
    }
}

/// Reads like `fsync: /var/log/audit.bin` or `futex: a lock`.
impl std::fmt::Display for WaitCause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let object = if self.object.is_empty() { self.class.words() } else { &self.object };
        match (self.syscall.as_str(), object) {
            ("", "") => f.write_str("blocked"),
            (only, "") | ("", only) => f.write_str(only),
            (syscall, object) => write!(f, "{syscall}: {object}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_its_own_row_and_name() {
        for (index, (class, name, _)) in CLASSES.into_iter().enumerate() {
            assert_eq!((class as usize, WaitClass::named(name)), (index, class));
        }
    }
}
