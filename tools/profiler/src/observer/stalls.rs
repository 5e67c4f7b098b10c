//! Notices an async runtime's worker that is blocked inside a task.

use crate::options::{Stall, StallWatch};
use fxtrace_format::stacks::{Sample, is_in_async_task};
use rustc_hash::FxHashMap;

pub struct Stalls {
    watch: StallWatch,
    /// When each thread's stall began, if its pieces so far were too short to report.
    unreported: FxHashMap<u32, u64>,
}

impl Stalls {
    pub fn new(watch: StallWatch) -> Self {
        Self { watch, unreported: FxHashMap::default() }
    }

    /// Reports a stall once, with the wait or piece of a wait that takes it past the threshold.
    pub fn check(&mut self, sample: &Sample) {
        let Some(wait) = &sample.wait else { return };
        let earlier_ns = self.unreported.remove(&sample.tid);
        let Some(begin_ns) = (if wait.continued { earlier_ns } else { Some(sample.time_ns) })
        else {
            return;
        };
        // The last moment of the wait, so that the trigger's mark lies inside it.
        let time_ns = sample.time_ns + wait.length_ns.saturating_sub(1);
        let is_long =
            u128::from(time_ns.saturating_sub(begin_ns)) >= self.watch.threshold.as_nanos();
        if !(is_long || wait.unfinished) || !is_in_async_task(&sample.stack) {
            return;
        }
        match is_long {
            true => (self.watch.report)(Stall { pid: sample.pid, begin_ns, time_ns }),
            false => _ = self.unreported.insert(sample.tid, begin_ns),
        }
    }
}
