//! What `/proc` says of other processes.

use fxtrace_forwarder::TidResolver;
use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// A file of process `pid`, as text.
fn read(pid: u32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}"))
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A line of its status file, such as `Uid` or `PPid`, without the key.
pub fn status(pid: u32, key: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned());
    read(pid, "status")?.lines().find_map(value)
}

/// Its short name.
pub fn name(pid: u32) -> Option<String> {
    read(pid, "comm").map(|name| name.trim_end_matches('\n').to_owned())
}

/// Every process.
pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

/// Its threads.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn own_descriptors() -> Vec<i32> {
    numbered_entries("/proc/self/fd").into_iter().map(u32::cast_signed).collect()
}

/// Whether descriptors await us on our Unix socket with this number, or there is no telling.
pub(crate) fn may_have_unread_descriptors(socket: i32) -> bool {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{socket}")).unwrap_or_default();
    !info.lines().filter_map(|line| line.strip_prefix("scm_fds:")).any(|count| count.trim() == "0")
}

/// Whether the process sees a `/proc` as the mount with this id.
pub(crate) fn is_proc_mount(pid: u32, mount_id: u64) -> bool {
    // A process can make itself any number of mounts, and its `/proc` is among the first.
    const MAX_BYTES: u64 = 1 << 20;
    let Ok(mounts) = fs::File::open(format!("/proc/{pid}/mountinfo")) else { return false };
    let start = format!("{mount_id} ");
    let mut lines = BufReader::new(mounts.take(MAX_BYTES)).split(b'\n').map_while(Result::ok);
    lines.find(|line| line.starts_with(start.as_bytes())).is_some_and(|line| {
        // Spaces in paths are escaped, and the type follows a lone dash.
        let mut fields = line.split(|byte| *byte == b' ').skip_while(|field| *field != b"-");
        fields.nth(1) == Some(b"proc")
    })
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The process, its parent, and so on.
pub(crate) fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    // The limit guards against a loop made of reused pids.
    std::iter::successors(Some(pid), |pid| {
        status(*pid, "PPid")?.parse().ok().filter(|parent| *parent != 0)
    })
    .take(1024)
}

/// Its children, their children, and so on, whichever thread started them.
pub(crate) fn descendants(pid: u32) -> Vec<u32> {
    let mut found = vec![pid];
    let mut at = 0;
    while let Some(&parent) = found.get(at) {
        let lists = threads(parent)
            .into_iter()
            .filter_map(|tid| read(parent, &format!("task/{tid}/children")));
        found.extend(
            lists
                .collect::<String>()
                .split_whitespace()
                .filter_map(|child| child.parse::<u32>().ok()),
        );
        at += 1;
    }
    found.split_off(1)
}

/// Whether it still has a program, as opposed to being gone, a zombie, or on its way there.
pub fn has_program(pid: u32) -> bool {
    status(pid, "VmSize").is_some()
}

/// How a process that has not been reaped ended. Without the right to ask, the kernel says 0.
pub(crate) fn zombie_status(pid: u32) -> Option<ExitStatus> {
    const EXIT_CODE_AFTER_STATE: usize = 48;
    let stat = read(pid, "stat")?;
    let mut fields = stat.rsplit_once(") ")?.1.split_whitespace();
    fields.next().filter(|state| *state == "Z")?;
    let may_ask = fs::File::open(format!("/proc/{pid}/maps")).is_ok();
    fields
        .nth(EXIT_CODE_AFTER_STATE)?
        .parse()
        .ok()
        .filter(|code| may_ask || *code != 0)
        .map(ExitStatus::from_raw)
}

/// Translates the tids of the process that we know as `pid`, and that knows itself as `own_pid`.
pub(crate) fn tid_resolver(pid: u32, own_pid: u32) -> TidResolver {
    if pid == own_pid {
        // A thread that has ended cannot be checked, but one that lives in another process is forged.
        let exists = |path: String| fs::exists(path).unwrap_or(false);
        return Box::new(move |tid| {
            let is_own = tid == pid || exists(format!("/proc/{pid}/task/{tid}"));
            (is_own || !exists(format!("/proc/{tid}"))).then_some(tid)
        });
    }
    // Ours to theirs, so that each thread's status is read once.
    let mut known: HashMap<u32, Option<u32>> = HashMap::new();
    Box::new(move |own_tid| {
        if own_tid == own_pid {
            return Some(pid).filter(|pid| *pid != 0);
        }
        let innermost = |tid| status(tid, "NSpid")?.split_whitespace().last()?.parse().ok();
        let look_up = |tid| (tid, known.get(&tid).copied().unwrap_or_else(|| innermost(tid)));
        known = threads(pid).into_iter().map(look_up).collect();
        known.iter().find(|(_, theirs)| **theirs == Some(own_tid)).map(|(ours, _)| *ours)
    })
}
