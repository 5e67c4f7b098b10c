//! The time of each thread and process, by state.

use crate::report::contents::{ProcessSummary, ThreadSummary};
use crate::timeline::Outline;
use crate::waits::{ThreadClocks, ThreadTime};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Idle time does not count as being busy, so the threads of an idle pool come last.
pub(super) fn summaries(
    clocks: &ThreadClocks,
    outline: &Outline,
) -> (Vec<ProcessSummary>, Vec<ThreadSummary>) {
    let (table, mut threads) = (&outline.process_table, clocks.finish(outline));
    // Without recorded waits, nothing tells an idle thread from one that is held up.
    let has_waits = threads.iter().any(|(_, time)| time.waited_ns > 0);
    let rank =
        |time: &ThreadTime| Reverse(if has_waits { time.busy_ns() } else { time.running_ns });
    threads.sort_by_key(|(thread, time)| (rank(time), *thread));
    let mut by_pid = BTreeMap::<u64, (u64, ThreadTime)>::new();
    for (thread, time) in &threads {
        let (count, sum) = by_pid.entry(thread.pid).or_default();
        *count += 1;
        *sum += *time;
    }
    let processes = by_pid.into_iter().map(|(pid, (threads, time))| ProcessSummary {
        process: table.process_label(pid),
        pid: table.kernel_id(pid),
        threads,
        time,
    });
    let mut processes: Vec<_> = processes.collect();
    processes.sort_by_key(|process| rank(&process.time));
    let threads = threads
        .into_iter()
        .map(|(thread, time)| ThreadSummary { place: table.place(thread), time });
    (processes, threads.collect())
}
