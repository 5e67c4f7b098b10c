//! The counters of a heap profile.

use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::conventions::heap::{ANONYMOUS, HEAP_COUNTER, LIVE, MEMORY_COUNTER, RESIDENT};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, Record, Thread, Value};
use fxtrace_format::stacks::{Kind, Sample};
use fxtrace_ipc::procfs::Memory;
use rustc_hash::FxHashMap;

/// A process's live heap gets at most one value in this time.
const PERIOD_NS: u64 = 1_000_000;

/// Each process's live heap. A process may have two providers, its own and the preloaded one.
#[derive(Default)]
pub struct LiveCounters(FxHashMap<u32, LiveCounter>);

#[derive(Default)]
struct LiveCounter {
    bytes: u64,
    changed_ns: u64,
    /// The time of the oldest change that the trace's counter does not show.
    unwritten_since_ns: Option<u64>,
}

impl LiveCounters {
    pub fn count(&mut self, sample: &Sample, writer: &mut TraceWriter) {
        let counter = self.0.entry(sample.pid).or_default();
        if counter
            .unwritten_since_ns
            .is_some_and(|it| sample.time_ns.saturating_sub(it) >= PERIOD_NS)
        {
            counter.write(sample.pid, writer);
        }
        counter.changed_ns = counter.changed_ns.max(sample.time_ns);
        counter.unwritten_since_ns.get_or_insert(counter.changed_ns);
        counter.bytes = match sample.kind {
            Kind::Free => counter.bytes.saturating_sub(sample.weight),
            _ => counter.bytes.saturating_add(sample.weight),
        };
    }

    pub fn write_changes(&mut self, writer: &mut TraceWriter) {
        self.0.iter_mut().for_each(|(pid, counter)| counter.write(*pid, writer));
        self.0.retain(|_, counter| counter.bytes > 0);
    }

    /// Takes off the blocks of a program that has ended. Its counter keeps its last value.
    pub fn forget(&mut self, pid: u32, bytes: u64) {
        self.0.entry(pid).and_modify(|counter| counter.bytes = counter.bytes.saturating_sub(bytes));
    }
}

impl LiveCounter {
    fn write(&mut self, pid: u32, writer: &mut TraceWriter) {
        if self.unwritten_since_ns.take().is_some() {
            write(writer, pid, self.changed_ns, HEAP_COUNTER, [(LIVE, self.bytes)]);
        }
    }
}

pub fn write_memory(writer: &mut TraceWriter, pid: u32, time_ns: u64, memory: Memory) {
    write(
        writer,
        pid,
        time_ns,
        MEMORY_COUNTER,
        [(RESIDENT, memory.resident), (ANONYMOUS, memory.anonymous)],
    );
}

fn write<const N: usize>(
    writer: &mut TraceWriter,
    pid: u32,
    time_ns: u64,
    name: &str,
    series: [(&str, u64); N],
) {
    let main_thread = Thread { pid: pid.into(), tid: pid.into() };
    let arguments = series.map(|(name, value)| Argument::new(name, Value::U64(value)));
    let counter = Event::new(EventKind::Counter, time_ns, main_thread, OWN_CATEGORY, name);
    let written = writer
        .write_inline(&Record::Event(Event { arguments: Arguments::new(&arguments), ..counter }));
    debug_assert!(written.is_ok());
}
