//! What the profiler writes about itself: losses, coverage, and its own spans.

use crate::loss::Loss;
use crate::options::SELF_CATEGORY;
use crate::summary::Summary;
use crate::threads;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{
    CAUSE_ARGUMENT, COUNT_ARGUMENT, LOST_SAMPLES, SAMPLING_COVERAGE, coverage,
};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, Record, Thread, Value};
use fxtrace_ipc::procfs;
use rustc_hash::FxHashSet;
use std::ops::Range;

#[derive(Default)]
pub struct Notes {
    /// Those of the profiler's own threads that the trace has names for.
    named: FxHashSet<u32>,
}

impl Notes {
    pub fn loss(
        &mut self,
        writer: &mut TraceWriter,
        pid: u32,
        time_ns: u64,
        loss: Loss,
        count: u64,
    ) {
        let count = Argument::new(COUNT_ARGUMENT, Value::U64(count));
        let cause = Argument::new(CAUSE_ARGUMENT, Value::String(loss.cause().into()));
        self.note(writer, pid, time_ns, LOST_SAMPLES, &[count, cause]);
    }

    /// Repeats the summary's totals, since the file goes to people who never saw the summary.
    pub fn coverage(&mut self, writer: &mut TraceWriter, time_ns: u64, summary: &Summary) {
        let Some(event) = summary.event else { return };
        let mut arguments = vec![
            Argument::new(coverage::EVENT, Value::String(event.name().into())),
            Argument::new(coverage::SAMPLES, Value::U64(summary.samples)),
            Argument::new(coverage::KERNEL_HIDDEN, Value::Bool(summary.kernel_hidden)),
            Argument::new(coverage::CPU_NS, Value::U64(summary.cpu_ns)),
            Argument::new(coverage::POLLED, Value::Bool(summary.is_polled)),
            Argument::new(coverage::WAKEUPS, Value::Bool(summary.has_wakeups)),
        ];
        arguments.extend(
            summary.sampled_ns().map(|ns| Argument::new(coverage::SAMPLED_NS, Value::U64(ns))),
        );
        self.note(writer, std::process::id(), time_ns, SAMPLING_COVERAGE, &arguments);
    }

    pub fn own_span(
        &mut self,
        writer: &mut TraceWriter,
        name: &str,
        thread: Thread,
        time_ns: Range<u64>,
        records: u64,
    ) {
        self.name_own(writer, thread.pid as u32);
        self.name_own(writer, thread.tid as u32);
        let span = Event::new(EventKind::Complete, time_ns.start, thread, SELF_CATEGORY, name);
        write_with(writer, Event { detail: time_ns.end, ..span }, "records", records);
    }

    pub fn queue_size(&self, writer: &mut TraceWriter, time_ns: u64, bytes: u64) {
        let counter =
            Event::new(EventKind::Counter, time_ns, threads::this_thread(), SELF_CATEGORY, "queue");
        write_with(writer, counter, "bytes", bytes);
    }

    fn note(
        &mut self,
        writer: &mut TraceWriter,
        pid: u32,
        time_ns: u64,
        name: &str,
        arguments: &[Argument],
    ) {
        self.name_own(writer, std::process::id());
        let written = writer.write_note(pid.into(), time_ns, name, arguments);
        debug_assert!(written.is_ok());
    }

    fn name_own(&mut self, writer: &mut TraceWriter, tid: u32) {
        let pid = std::process::id();
        if self.named.insert(tid) {
            let name = procfs::thread_name(pid, tid).unwrap_or_default();
            match tid == pid {
                true => writer.name_process(pid.into(), &name),
                false => writer.name_thread(Thread { pid: pid.into(), tid: tid.into() }, &name),
            }
        }
    }
}

fn write_with(writer: &mut TraceWriter, event: Event, name: &str, value: u64) {
    let arguments = [Argument::new(name, Value::U64(value))];
    let written = writer
        .write_inline(&Record::Event(Event { arguments: Arguments::new(&arguments), ..event }));
    debug_assert!(written.is_ok());
}
