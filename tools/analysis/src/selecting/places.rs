//! Finds the processes and threads that a user named.

use crate::error::{Error, Result, listed};
use crate::processes::ProcessTable;
use crate::scope::Scope;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::record::Thread;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// The kernel keeps this many bytes of a thread's name.
const KERNEL_NAME_BYTES: usize = 15;

/// The selected processes and threads. `None` takes all.
#[derive(Default)]
pub(super) struct Places {
    pids: Option<FxHashSet<u64>>,
    tids: Option<FxHashSet<u64>>,
}

impl Places {
    /// Refuses a name that `trace` lacks.
    pub fn new(scope: &Scope, table: &ProcessTable, trace: &str) -> Result<Self> {
        if scope.processes.is_empty() && scope.threads.is_empty() {
            return Ok(Self::default());
        }
        let is_numbered = |wanted: &str, id: u64| {
            wanted.parse().is_ok_and(|number| [id, table.kernel_id(id)].contains(&number))
        };
        let all_pids: Vec<_> = table.processes.keys().copied().collect();
        let pids = find(&scope.processes, &all_pids, |wanted, pid| {
            is_numbered(wanted, pid)
                || is_called(table.process_name(pid), wanted)
                || wanted == table.process_label(pid)
        })
        .map_err(|wanted| {
            let label =
                |pid: &u64| format!("{} ({})", table.process_label(*pid), table.kernel_id(*pid));
            let known = listed(all_pids.iter().map(label));
            Error::Refused(format!("{trace} has no process `{wanted}`; it has {known}"))
        })?;
        let mut pids: FxHashSet<_> = pids.into_iter().collect();

        let is_candidate = |thread: &Thread| pids.contains(&thread.pid) && !is_notes_track(*thread);
        let candidates: Vec<_> = table.threads.keys().copied().filter(is_candidate).collect();
        let threads = find(&scope.threads, &candidates, |wanted, thread| {
            is_numbered(wanted, thread.tid) || is_called(table.thread_name(thread), wanted)
        })
        .map_err(|wanted| {
            let label = |thread: &Thread| match table.thread_name(*thread) {
                "" => table.kernel_id(thread.tid).to_string(),
                name => name.to_owned(),
            };
            let known = listed(candidates.iter().map(label).collect::<BTreeSet<_>>());
            Error::Refused(format!("{trace} has no thread `{wanted}`; it has {known}"))
        })?;
        if !scope.threads.is_empty() {
            pids = threads.iter().map(|thread| thread.pid).collect();
        }
        let notes =
            table.threads.keys().filter(|it| is_notes_track(**it) && pids.contains(&it.pid));
        let tids = threads.iter().chain(notes).map(|thread| thread.tid).collect();
        Ok(Self { pids: Some(pids), tids: Some(tids) })
    }

    pub fn has_pid(&self, pid: u64) -> bool {
        self.pids.as_ref().is_none_or(|pids| pids.contains(&pid))
    }

    pub fn has_tid(&self, tid: u64) -> bool {
        self.tids.as_ref().is_none_or(|tids| tids.contains(&tid))
    }

    pub fn has(&self, thread: Thread) -> bool {
        self.has_pid(thread.pid) && self.has_tid(thread.tid)
    }
}

/// The `candidates` that any of `wanted` names, or all if there are no names. The error is a name that
/// fits no candidate.
fn find<'a, T: Copy>(
    wanted: &'a [String],
    candidates: &[T],
    fits: impl Fn(&str, T) -> bool,
) -> Result<Vec<T>, &'a str> {
    let mut found = if wanted.is_empty() { candidates.to_vec() } else { Vec::new() };
    for wanted in wanted.iter().map(|wanted| wanted.trim()) {
        let before = found.len();
        found.extend(candidates.iter().filter(|candidate| fits(wanted, **candidate)));
        if found.len() == before {
            return Err(wanted);
        }
    }
    Ok(found)
}

/// `wanted` may end in `*`, or be the whole of a name that the kernel cut short.
fn is_called(name: &str, wanted: &str) -> bool {
    name == wanted
        || wanted.strip_suffix('*').is_some_and(|start| name.starts_with(start))
        || (name.len() == KERNEL_NAME_BYTES && wanted.starts_with(name))
}
