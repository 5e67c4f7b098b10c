//! The state of one process.

use super::files::read;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const SECOND_NS: i64 = 1_000_000_000;

/// A line of a process's `status`, such as `Uid` or `PPid`, without the key.
pub fn status(pid: u32, key: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned());
    read(pid, "status")?.lines().find_map(value)
}

/// The last number on a line of a process's `status`.
pub fn status_number(pid: u32, key: &str) -> Option<u32> {
    status(pid, key)?.split_whitespace().last()?.parse().ok()
}

/// A numeric field of a process's `stat`, numbered as in proc(5).
pub fn stat_field(pid: u32, number: usize) -> Option<u64> {
    read(pid, "stat")?.rsplit(')').next()?.split_whitespace().nth(number - 3)?.parse().ok()
}

/// How many bytes of a process are in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// All of them.
    pub resident: u64,
    /// Those that belong to no file, such as the heap and the stacks.
    pub anonymous: u64,
}

/// A process's memory, if it has any.
pub fn memory(pid: u32) -> Option<Memory> {
    let (text, page_bytes) = (read(pid, "statm")?, rustix::param::page_size() as u64);
    let mut fields =
        text.split(' ').skip(1).map(|pages| Some(pages.parse::<u64>().ok()? * page_bytes));
    let (resident, shared) = (fields.next()??, fields.next()??);
    (resident > 0).then_some(Memory { resident, anonymous: resident.saturating_sub(shared) })
}

/// A process's short name.
pub fn name(pid: u32) -> Option<String> {
    thread_name(pid, pid).map(|name| String::from_utf8_lossy(&name).into_owned())
}

/// A thread's name, or `None` if the thread is gone.
pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop_if(|last| *last == b'\n');
    Some(name)
}

/// When a process started, on the trace's clock, rounded down to the kernel's 10 ms tick.
pub fn start_time_ns(pid: u32) -> Option<u64> {
    let tick_ns = SECOND_NS.unsigned_abs() / rustix::param::clock_ticks_per_second();
    // The kernel shifts the field by the time namespace of whoever reads it.
    Some((stat_field(pid, 22)? * tick_ns).saturating_sub_signed(own_time_offsets().boottime_ns))
}

/// Whether a process still has a program, as opposed to being gone, a zombie, or on its way there.
pub fn has_program(pid: u32) -> bool {
    status(pid, "VmSize").is_some()
}

/// How a process that has not been reaped ended. Without the right to ask, the kernel says 0.
pub fn zombie_status(pid: u32) -> Option<ExitStatus> {
    status(pid, "State").filter(|state| state.starts_with('Z'))?;
    let may_ask = fs::File::open(format!("/proc/{pid}/maps")).is_ok();
    let code = stat_field(pid, 52).filter(|code| may_ask || *code != 0)?;
    Some(ExitStatus::from_raw(code as i32))
}

/// How far a time namespace's clocks are ahead of the machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeOffsets {
    /// For `CLOCK_MONOTONIC`.
    pub monotonic_ns: i64,
    /// For `CLOCK_BOOTTIME`.
    pub boottime_ns: i64,
}

/// The offsets of a process's clocks. They are zero outside a time namespace.
pub fn time_offsets(pid: u32) -> TimeOffsets {
    parse_time_offsets(&read(pid, "timens_offsets").unwrap_or_default())
}

/// The offsets of this process's clocks.
pub fn own_time_offsets() -> TimeOffsets {
    static OWN: std::sync::LazyLock<TimeOffsets> = std::sync::LazyLock::new(|| {
        parse_time_offsets(&fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default())
    });
    *OWN
}

fn parse_time_offsets(text: &str) -> TimeOffsets {
    let offset_ns = |clock| crate::clock::namespace_offset_ns(text.as_bytes(), clock);
    TimeOffsets {
        monotonic_ns: offset_ns("monotonic").unwrap_or(0),
        boottime_ns: offset_ns("boottime").unwrap_or(0),
    }
}
