//! Which processes and threads there are, and which started which.

use super::files::{numbered_entries, read};
use super::process::stat_field;

/// Every process.
pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

/// A process's threads.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// A process's parent, or 0 if that is outside our pid namespace.
pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4)?.try_into().ok()
}

/// The process, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    // The limit guards against a loop made of reused pids.
    std::iter::successors(Some(pid), |pid| parent(*pid).filter(|parent| *parent != 0)).take(1024)
}

/// A process's children, their children, and so on, whichever thread started them.
pub fn descendants(pid: u32) -> Vec<u32> {
    let mut found = vec![pid];
    let mut at = 0;
    while let Some(&process) = found.get(at) {
        let lists = threads(process)
            .into_iter()
            .filter_map(|tid| read(process, &format!("task/{tid}/children")));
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
