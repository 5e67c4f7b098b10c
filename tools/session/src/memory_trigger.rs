//! Fires `memory:SIZE` when a process's resident memory grows past that size.

use crate::periodic::Periodic;
use crate::plan::Plan;
use crate::process_scope::ProcessScope;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use fxtrace_manager::protocol::{Cause, Trigger};
use std::collections::HashSet;
use std::io;
use std::time::Duration;
use tokio::sync::mpsc::Sender;

/// A process can fill about 100 MB in this time.
const PERIOD: Duration = Duration::from_millis(50);

/// Starts to watch, if the plan has such a trigger.
pub fn watch(plan: &Plan, causes: Sender<Cause>) -> io::Result<Option<Periodic>> {
    let limit_of =
        |trigger: &Trigger| if let Trigger::Memory(bytes) = *trigger { Some(bytes) } else { None };
    let limits: Vec<_> = plan.config.triggers.iter().filter_map(limit_of).collect();
    if limits.is_empty() {
        return Ok(None);
    }
    let (mut scope, mut fired) = (ProcessScope::of(plan), HashSet::new());
    let check = move || {
        let earlier = std::mem::take(&mut fired);
        for &pid in scope.pids() {
            let resident = procfs::memory(pid).map_or(0, |memory| memory.resident);
            for &limit in &limits {
                // A process that hovers around the limit fires once.
                let has_fired = earlier.contains(&(pid, limit)) && resident > limit - limit / 10;
                let cause = || Cause {
                    trigger: Trigger::Memory(limit),
                    pid: pid.into(),
                    time_ns: trace_time_ns(),
                    begin_ns: None,
                };
                if has_fired || (resident > limit && causes.try_send(cause()).is_ok()) {
                    fired.insert((pid, limit));
                }
            }
        }
    };
    Periodic::spawn("fxtrace-memory", PERIOD, check).map(Some)
}
