//! The tracker's thread.

use super::tracker::Tracker;
use crate::collector::Collected;
use crate::queue::{Budget, Queue};
use crate::threads;
use crate::unwound::{self, Item};
use fxtrace_ipc::clock::trace_time_ns;

/// A larger batch comes of a backlog, and would hold on to its memory.
const MAX_RECYCLED_BYTES: usize = 16 << 20;

/// Runs until `input` is closed. With `trace_self`, it adds its own and the collector's spans.
pub fn run(
    mut tracker: Tracker,
    (input, next): (&Queue<Collected>, &Queue<unwound::Batch>),
    budget: &Budget,
    trace_self: bool,
) {
    // Raw stacks take a thousand times the memory of unwound ones.
    threads::run_ahead_of_others();
    let this_thread = threads::this_thread();
    for Collected { mut batch, flushes, round_ns, thread, recycle, _charge } in input.consume() {
        let (began_ns, count) = (trace_time_ns(), batch.events.len() as u64);
        let queued = Item::QueueSize { time_ns: began_ns, bytes: budget.used() as u64 };
        tracker.replay(&mut batch, flushes, round_ns.start);
        if batch.bytes() <= MAX_RECYCLED_BYTES {
            batch.clear();
            let _ = recycle.try_send(batch);
        }
        if trace_self && count > 0 {
            let span = |name, thread, time_ns| Item::OwnSpan { name, thread, time_ns, count };
            let unwinding = span("unwind", this_thread, began_ns..trace_time_ns());
            tracker.add_items([span("read rings", thread, round_ns.clone()), unwinding, queued]);
        }
        if let Some(batch) = tracker.take_due(round_ns.start) {
            next.push(batch);
        }
    }
}
