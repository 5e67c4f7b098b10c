//! Thread ids across pid namespaces.

use fxtrace_forwarder::TidResolver;
use fxtrace_ipc::procfs::{status_number, threads};
use std::collections::HashMap;
use std::fs;

/// Translates the tids of the process that we know as `pid`, and that knows itself as `own_pid`.
pub(super) fn tid_resolver(pid: u32, own_pid: u32) -> TidResolver {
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
        let innermost = |tid| status_number(tid, "NSpid");
        let look_up = |tid| (tid, known.get(&tid).copied().unwrap_or_else(|| innermost(tid)));
        known = threads(pid).into_iter().map(look_up).collect();
        known.iter().find(|(_, theirs)| **theirs == Some(own_tid)).map(|(ours, _)| *ours)
    })
}
