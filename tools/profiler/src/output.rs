//! The thread that names stacks, writes the trace and keeps the summary.

use crate::queue::{Charge, Queue};
use crate::reader::Flush;
use crate::space::AddressSpace;
use crate::symbols::Symbols;
use crate::tracking::Switch;
use crate::unwind::End;
use crate::{COVERAGE_NOTE, Loss, SELF_CATEGORY, Summary, procfs, sys};
use fxtrace_format::conventions::{CAUSE_ARGUMENT, COUNT_ARGUMENT, LOST_SAMPLES};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, Record, Scheduling, Thread, ThreadState, Value,
};
use fxtrace_format::{TraceWriter, stacks};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const OUTGOING: &str = "outgoing_weight";
const INCOMING: &str = "incoming_weight";
/// perf does not report priorities, and Perfetto would draw a thread without one as real-time.
const USUAL_PRIORITY: i32 = 120;

/// A sample whose frames are still addresses.
pub struct Unwound {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u16,
    pub space: Arc<AddressSpace>,
    /// Its part of [`Batch::addresses`], from the leaf up.
    pub addresses: Range<usize>,
    /// How many of those, at the start, are the kernel's.
    pub kernel_frames: usize,
    pub end: End,
}

pub enum Item {
    Sample(Unwound),
    ProcessName { pid: u32, name: Vec<u8> },
    ThreadName { pid: u32, tid: u32, name: Vec<u8> },
    Throttled,
    OwnSpan { name: &'static str, thread: Thread, time_ns: Range<u64>, count: u64 },
    QueueSize { time_ns: u64, bytes: u64 },
}

pub struct Batch {
    pub time_ns: u64,
    pub items: Vec<Item>,
    pub addresses: Vec<u64>,
    pub switches: Vec<Switch>,
    /// By the process that they are shown in.
    pub losses: BTreeMap<(u32, Loss), u64>,
    pub cpu_ns: u64,
    pub flushes: Vec<Flush>,
    pub _charge: Charge,
}

pub struct Output {
    writer: TraceWriter,
    symbols: Symbols,
    summary: Summary,
    published: Arc<Mutex<Summary>>,
    trace_self: bool,
    this_thread: Thread,
    /// Those of the profiler's own threads that the trace has names for.
    introduced: FxHashSet<u32>,
}

impl Output {
    pub fn new(debug_dirs: Vec<PathBuf>, published: Arc<Mutex<Summary>>, trace_self: bool) -> Self {
        let summary = published.lock().unwrap().clone();
        Self {
            writer: TraceWriter::new(None),
            symbols: Symbols::new(debug_dirs),
            summary,
            published,
            trace_self,
            this_thread: sys::this_thread(),
            introduced: FxHashSet::default(),
        }
    }

    pub fn run(mut self, input: &Queue<Batch>, mut output: impl Write) {
        for batch in input.consume() {
            self.write_batch(&batch);
            let written = self.writer.flush_to(&mut output).and_then(|()| output.flush());
            self.summary.failure = written.err().map(|error| format!("its output failed: {error}"));
            self.summary.without_symbols.extend(self.symbols.take_unnamed_binaries());
            let mut published = self.published.lock().unwrap();
            self.summary.denied_threads = published.denied_threads;
            published.clone_from(&self.summary);
            if self.summary.failure.is_some() {
                return;
            }
        }
    }

    fn write_batch(&mut self, batch: &Batch) {
        let began_ns = sys::now_ns();
        self.symbols.begin_batch(began_ns);
        for item in &batch.items {
            self.write_item(item, &batch.addresses);
        }
        for switch in &batch.switches {
            self.write_switch(switch);
        }
        for (&(pid, loss), &count) in &batch.losses {
            *self.summary.losses.entry(loss).or_default() += count;
            let count = Argument::new(COUNT_ARGUMENT, Value::U64(count));
            let cause = Argument::new(CAUSE_ARGUMENT, Value::String(loss.cause().into()));
            self.write_note(pid, batch.time_ns, LOST_SAMPLES, &[count, cause]);
        }
        // The time between switch records leaves out the switches themselves, which may be sampled.
        let running_ns = batch.flushes.iter().filter_map(|flush| Some(flush.totals?.running_ns));
        self.summary.cpu_ns =
            running_ns.chain(self.summary.sampled_ns()).fold(batch.cpu_ns, u64::max);
        if !batch.flushes.is_empty() {
            self.write_coverage(batch.time_ns);
        }
        if self.trace_self {
            self.write_own_span(
                "symbolize",
                self.this_thread,
                began_ns..sys::now_ns(),
                batch.items.len() as u64,
            );
        }
    }

    fn write_item(&mut self, item: &Item, addresses: &[u64]) {
        match *item {
            Item::Sample(ref unwound) => {
                let (stack, cut) =
                    self.symbols.stack(unwound, &addresses[unwound.addresses.clone()]);
                let Unwound { time_ns, pid, tid, cpu, .. } = *unwound;
                self.writer.write_sample(&stacks::Sample {
                    time_ns,
                    pid,
                    tid,
                    cpu: cpu.into(),
                    kind: self
                        .summary
                        .event
                        .and_then(|it| stacks::Kind::named(&it.to_string()))
                        .unwrap_or_default(),
                    weight: self.summary.period_ns.unwrap_or(1),
                    stack,
                    wait: None,
                });
                self.summary.samples += 1;
                if let Some(cause) = cut {
                    *self.summary.cut_stacks.entry(cause).or_default() += 1;
                }
            }
            Item::ProcessName { pid, ref name } => self.writer.name_process(pid.into(), name),
            Item::ThreadName { pid, tid, ref name } => {
                self.writer.name_thread(Thread { pid: pid.into(), tid: tid.into() }, name);
            }
            Item::Throttled => self.summary.throttles += 1,
            Item::OwnSpan { name, thread, ref time_ns, count } => {
                self.write_own_span(name, thread, time_ns.clone(), count);
            }
            Item::QueueSize { time_ns, bytes } => {
                let counter = Event::new(
                    EventKind::Counter,
                    time_ns,
                    self.this_thread,
                    SELF_CATEGORY,
                    "queue",
                );
                let arguments = [Argument::new("bytes", Value::U64(bytes))];
                self.write(Record::Event(Event {
                    arguments: Arguments::new(&arguments),
                    ..counter
                }));
            }
        }
    }

    /// perf reports each side of a switch by itself, and often the other side is not ours to see.
    fn write_switch(&mut self, switch: &Switch) {
        let weight = |side, weight| Argument::new(side, Value::I32(weight));
        let (outgoing_tid, incoming_tid, weights): (_, _, &[_]) = match switch.left_for {
            Some(_) => (switch.tid.into(), 0, &[weight(INCOMING, Scheduling::IDLE_WEIGHT)]),
            None => (
                0,
                switch.tid.into(),
                &[weight(OUTGOING, Scheduling::IDLE_WEIGHT), weight(INCOMING, USUAL_PRIORITY)],
            ),
        };
        self.summary.switches += u64::from(switch.left_for.is_some());
        self.write(Record::Scheduling(Scheduling::Switch {
            timestamp: switch.time_ns,
            cpu: switch.cpu,
            outgoing_state: switch.left_for.unwrap_or(ThreadState::RUNNING),
            outgoing_tid,
            incoming_tid,
            arguments: Arguments::new(weights),
        }));
    }

    /// The file goes to people who never saw the summary.
    fn write_coverage(&mut self, time_ns: u64) {
        let Some(event) = self.summary.event.map(|event| event.to_string()) else { return };
        let mut arguments = vec![
            Argument::new("event", Value::String(event.as_str().into())),
            Argument::new("samples", Value::U64(self.summary.samples)),
            Argument::new("kernel_hidden", Value::Bool(self.summary.kernel_hidden)),
            Argument::new("cpu_ns", Value::U64(self.summary.cpu_ns)),
        ];
        arguments.extend(
            self.summary.sampled_ns().map(|ns| Argument::new("sampled_ns", Value::U64(ns))),
        );
        self.write_note(std::process::id(), time_ns, COVERAGE_NOTE, &arguments);
    }

    fn write_own_span(&mut self, name: &str, thread: Thread, time_ns: Range<u64>, count: u64) {
        self.introduce(thread.pid as u32);
        self.introduce(thread.tid as u32);
        let span = Event::new(EventKind::Complete, time_ns.start, thread, SELF_CATEGORY, name);
        let arguments = [Argument::new("records", Value::U64(count))];
        self.write(Record::Event(Event {
            detail: time_ns.end,
            arguments: Arguments::new(&arguments),
            ..span
        }));
    }

    fn write_note(&mut self, pid: u32, time_ns: u64, name: &str, arguments: &[Argument]) {
        self.introduce(std::process::id());
        let written = self.writer.write_note(pid.into(), time_ns, name, arguments);
        debug_assert!(written.is_ok());
    }

    fn introduce(&mut self, tid: u32) {
        let pid = std::process::id();
        if self.introduced.insert(tid) {
            let name = procfs::thread_name(pid, tid).unwrap_or_default();
            let item = match tid == pid {
                true => Item::ProcessName { pid, name },
                false => Item::ThreadName { pid, tid, name },
            };
            self.write_item(&item, &[]);
        }
    }

    /// Only a switch on a CPU past Perfetto's 4,096 can be refused.
    fn write(&mut self, record: Record) {
        let _ = self.writer.write_inline(&record);
    }
}
