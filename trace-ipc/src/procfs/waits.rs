//! What a thread is doing, and what its descriptors lead to. Reading these files never wakes a thread.

use super::files::{numbered_entries, read};
use rustix::fs::{Mode, OFlags};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

/// Where a blocked thread entered the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockedCall {
    /// The system call. `None` if the thread is in none, as during a page fault.
    pub number: Option<usize>,
    /// The call's arguments.
    pub arguments: [u64; 6],
    /// Zero for a thread of the kernel, and for a thread that has exited.
    pub stack_pointer: u64,
    /// The instruction that the thread will go on with.
    pub program_counter: u64,
}

/// `None` if the thread is runnable. This takes the same right as attaching a debugger.
pub fn blocked_call(pid: u32, tid: u32) -> io::Result<Option<BlockedCall>> {
    read_thread_file(pid, tid, "syscall", parse_blocked_call)
}

fn parse_blocked_call(text: &str) -> Option<BlockedCall> {
    let mut fields = text.split_whitespace();
    let number = fields.next()?.parse::<isize>().ok()?.try_into().ok();
    let mut hex = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let mut arguments = [0; 6];
    for argument in arguments.iter_mut().filter(|_| number.is_some()) {
        *argument = hex()?;
    }
    Some(BlockedCall { number, arguments, stack_pointer: hex()?, program_counter: hex()? })
}

/// The kernel's function in which a thread sleeps. Empty if the kernel does not say.
pub fn wait_channel(pid: u32, tid: u32) -> String {
    let name = |text: &str| text.trim_start_matches('0').to_owned();
    read_thread_file(pid, tid, "wchan", name).unwrap_or_default()
}

/// The kernel's functions on a blocked thread's stack, from the root to the leaf. This takes root.
pub fn kernel_stack(pid: u32, tid: u32) -> io::Result<Vec<String>> {
    let function = |line: &str| Some(line.split_once("] ")?.1.split_once('+')?.0.to_owned());
    read_thread_file(pid, tid, "stack", |text| text.lines().rev().filter_map(function).collect())
}

/// The scheduler's totals for one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedulerTotals {
    /// Its time on a CPU. While the thread runs, this lags by up to one tick.
    pub running_ns: u64,
    /// Its finished waits for a CPU.
    pub queued_ns: u64,
    /// How often it got a CPU.
    pub turns: u64,
}

/// `None` if the thread is gone.
pub fn scheduler_totals(pid: u32, tid: u32) -> Option<SchedulerTotals> {
    let parse = |text: &str| {
        let mut numbers = text.split_whitespace().map_while(|number| number.parse().ok());
        let (running_ns, queued_ns) = (numbers.next()?, numbers.next()?);
        Some(SchedulerTotals { running_ns, queued_ns, turns: numbers.next()? })
    };
    read_thread_file(pid, tid, "schedstat", parse).ok()?
}

/// Parts of a thread's `stat`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadStat {
    /// The thread's name.
    pub name: String,
    /// A letter, such as `R` for runnable and `Z` for exited.
    pub state: u8,
    /// The kernel's `PF_` flags.
    pub flags: u64,
    /// Its time in user code, in clock ticks.
    pub user_ticks: u64,
    /// Its time in the kernel, in clock ticks.
    pub system_ticks: u64,
    /// How many threads its process has.
    pub threads: usize,
    /// Where its program's code starts: 0 in the midst of an `exec`, and 1 if we may not know.
    pub code_start: u64,
    /// Where its process's first stack starts.
    pub stack_start: u64,
    /// The CPU that it is on, or was on last.
    pub cpu: u16,
}

/// `None` if the thread is gone.
pub fn thread_stat(pid: u32, tid: u32) -> Option<ThreadStat> {
    let parse = |text: &str| {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(ThreadStat {
            name: name.to_owned(),
            state: rest.bytes().next()?,
            flags: field(9)?,
            user_ticks: field(14)?,
            system_ticks: field(15)?,
            threads: field(20)? as usize,
            code_start: field(26)?,
            stack_start: field(28)?,
            cpu: field(39)? as u16,
        })
    };
    read_thread_file(pid, tid, "stat", parse).ok()?
}

/// The numbers with these keys in a thread's `status` or `io`. A key that is not there gives 0.
pub fn thread_numbers<const N: usize>(pid: u32, tid: u32, file: &str, keys: [&str; N]) -> [u64; N] {
    let number = |text: &str, key| {
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse().ok()
    };
    let numbers = |text: &str| keys.map(|key| number(text, key).unwrap_or(0));
    read_thread_file(pid, tid, file, numbers).unwrap_or([0; N])
}

/// The processes that this thread started or has inherited.
pub fn thread_children(pid: u32, tid: u32) -> Vec<u32> {
    let list = read(pid, &format!("task/{tid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// These files are read thousands of times a second, so each takes a single `read`.
fn read_thread_file<T>(
    pid: u32,
    tid: u32,
    file: &str,
    parse: impl FnOnce(&str) -> T,
) -> io::Result<T> {
    let path = format!("/proc/{pid}/task/{tid}/{file}");
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = [0; 4096];
    let length = rustix::io::read(file, &mut bytes)?;
    Ok(parse(&String::from_utf8_lossy(&bytes[..length])))
}

/// A process's descriptors.
pub fn descriptors(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// A descriptor's path, or text such as `pipe:[123]`. The file system that it is on is not asked.
pub fn descriptor_target(pid: u32, descriptor: u32) -> Option<String> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(target.to_string_lossy().into_owned())
}

/// Whether a descriptor is known to have `O_NONBLOCK`. For an epoll's descriptor this may wait for a lock.
pub fn is_nonblocking(pid: u32, descriptor: u32) -> bool {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
    let octal = info.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = octal.and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok());
    flags.is_some_and(|flags| flags & rustix::fs::OFlags::NONBLOCK.bits() != 0)
}

/// Whether a descriptor was opened for writing.
pub fn is_descriptor_writable(pid: u32, descriptor: u32) -> bool {
    let link = fs::symlink_metadata(format!("/proc/{pid}/fd/{descriptor}"));
    link.is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
}

/// A TCP or UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InternetSocket {
    /// Zero for a connection that nobody has accepted yet.
    pub inode: u64,
    /// Its own address.
    pub local: SocketAddr,
    /// Its peer's address, whose port is zero if there is no peer.
    pub remote: SocketAddr,
}

/// The sockets in a process's network namespace. `protocol` is `tcp` or `udp`.
pub fn internet_sockets(pid: u32, protocol: &str) -> Vec<InternetSocket> {
    let table = |version| read(pid, &format!("net/{protocol}{version}")).unwrap_or_default();
    ["", "6"].map(table).iter().flat_map(|table| table.lines()).filter_map(parse_socket).collect()
}

/// Tells network namespaces apart.
pub fn network_namespace(pid: u32) -> Option<std::path::PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()
}

fn parse_socket(line: &str) -> Option<InternetSocket> {
    let mut fields = line.split_whitespace().skip(1);
    let (local, remote) = (parse_address(fields.next()?)?, parse_address(fields.next()?)?);
    Some(InternetSocket { local, remote, inode: fields.nth(6)?.parse().ok()? })
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;
    use std::os::fd::AsRawFd;

    #[test]
    fn a_thread_is_in_a_call_in_none_or_runnable() {
        let in_call = parse_blocked_call("7 0x1 0x2 0x3 0x4 0x5 0xa 0x70 0x40\n").unwrap();
        assert_eq!((in_call.number, in_call.arguments), (Some(7), [1, 2, 3, 4, 5, 10]));
        let faulting = BlockedCall { number: None, arguments: [0; 6], ..in_call };
        assert_eq!(parse_blocked_call("-1 0x70 0x40\n"), Some(faulting));
        assert_eq!(parse_blocked_call("running\n"), None);
    }

    #[test]
    fn a_descriptor_leads_to_its_socket() {
        let (listener, pid) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::process::id());
        let mut sockets = internet_sockets(pid, "tcp").into_iter();
        let socket = sockets.find(|it| it.local == listener.local_addr().unwrap()).unwrap();
        let target = descriptor_target(pid, listener.as_raw_fd().cast_unsigned());
        assert_eq!(target, Some(format!("socket:[{}]", socket.inode)));
    }

    #[test]
    fn a_descriptor_says_whether_it_blocks() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for flag in [true, false] {
            listener.set_nonblocking(flag).unwrap();
            let descriptor = listener.as_raw_fd().cast_unsigned();
            assert_eq!(is_nonblocking(std::process::id(), descriptor), flag);
        }
    }
}
