//! The output's thread.

use super::counters;
use super::notes::Notes;
use super::samples::Samples;
use crate::cpu_time::CpuTime;
use crate::observer::Stalls;
use crate::options::Options;
use crate::queue::Queue;
use crate::summary::Summary;
use crate::threads;
use crate::unwound::{Batch, Item};
use fxtrace_format::TraceWriter;
use fxtrace_format::record::Thread;
use fxtrace_format::schedule::Change;
use fxtrace_ipc::clock::trace_time_ns;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A JIT compiler's map may be written and deleted while nothing is sampled.
const LOOK_FOR_JIT_NAMES_EVERY: Duration = Duration::from_millis(100);
const RELEASE_MEMORY_EVERY_NS: u64 = 10_000_000_000;
const MEASURE_EVERY_NS: u64 = 1_000_000_000;

pub struct Output {
    writer: TraceWriter,
    samples: Samples,
    notes: Notes,
    summary: Summary,
    cpu_time: Arc<CpuTime>,
    measured_ns: u64,
    released_ns: u64,
    trace_self: bool,
}

impl Output {
    /// `summary` says how the sources sample, and has no counts yet.
    pub fn new(options: &Options, summary: Summary, cpu_time: Arc<CpuTime>) -> Self {
        let mut writer = TraceWriter::new(None);
        options.renew_stacks_every.into_iter().for_each(|period| writer.renew_stacks_every(period));
        Self {
            writer,
            samples: Samples::new(options.stalls.clone().map(Stalls::new)),
            notes: Notes::default(),
            summary,
            cpu_time,
            measured_ns: 0,
            released_ns: trace_time_ns(),
            trace_self: options.trace_self,
        }
    }

    /// Runs until `input` is closed or `output` fails, and keeps `published` up to date.
    pub fn run(mut self, input: &Queue<Batch>, mut output: impl Write, published: &Mutex<Summary>) {
        let mut input = input.consume();
        while self.summary.failure.is_none() {
            let mut batch = None;
            if self.samples.holds_any() && input.stays_empty_for(LOOK_FOR_JIT_NAMES_EVERY) {
                self.samples.begin_batch(trace_time_ns());
                self.samples.end_batch(false, &mut self.writer, &mut self.summary);
            } else {
                let Some(next) = input.next() else { return };
                self.write_batch(batch.insert(next));
            }
            let written = self.flush_to(&mut output);
            self.summary.failure = written.err().map(|error| format!("its output failed: {error}"));
            published.lock().unwrap().clone_from(&self.summary);
            // Only now may the batch's flushes be reported as done.
            drop(batch);
        }
    }

    pub fn flush_to(&mut self, output: &mut impl Write) -> io::Result<()> {
        self.writer.flush_to(output).and_then(|()| output.flush())
    }

    pub fn write_batch(&mut self, batch: &mut Batch) {
        let (began_ns, count) = (trace_time_ns(), batch.items.list.len() as u64);
        self.samples.begin_batch(began_ns);
        for item in batch.items.list.drain(..) {
            self.write_item(item, &batch.items.addresses);
        }
        let is_flush = !batch.flushes.is_empty();
        self.samples.end_batch(is_flush, &mut self.writer, &mut self.summary);
        for event in &batch.items.schedule {
            self.summary.switches +=
                u64::from(matches!(event.change, Change::Switch { outgoing: Some(_), .. }));
            // Only an event on a CPU past Perfetto's 4,096 can be refused.
            let _ = self.writer.write_schedule(event);
        }
        for (&(pid, loss), &count) in &batch.items.losses {
            *self.summary.losses.entry(loss).or_default() += count;
            self.notes.loss(&mut self.writer, pid, batch.time_ns, loss, count);
        }
        self.update_cpu_time(batch);
        if began_ns >= self.released_ns + RELEASE_MEMORY_EVERY_NS {
            self.released_ns = began_ns;
            threads::release_free_memory();
        }
        if is_flush {
            self.notes.coverage(&mut self.writer, batch.time_ns, &self.summary);
        }
        if self.trace_self {
            let (thread, time_ns) = (threads::this_thread(), began_ns..trace_time_ns());
            self.notes.own_span(&mut self.writer, "symbolize", thread, time_ns, count);
        }
    }

    fn update_cpu_time(&mut self, batch: &Batch) {
        if batch.flushes.is_empty() && batch.time_ns >= self.measured_ns + MEASURE_EVERY_NS {
            self.measured_ns = batch.time_ns;
            self.cpu_time.measure(false);
        }
        // Each of the three can miss some time. Polled states can also invent some.
        let running_ns = if self.summary.is_polled { 0 } else { batch.running_ns };
        let sampled_ns = self.summary.sampled_ns().unwrap_or(0);
        let measured = batch.flushes.iter().map(|flush| flush.cpu_ns);
        self.summary.cpu_ns =
            measured.chain([running_ns, sampled_ns]).fold(self.summary.cpu_ns, u64::max);
    }

    fn write_item(&mut self, item: Item, addresses: &[u64]) {
        let writer = &mut self.writer;
        match item {
            Item::Sample(sample) => self.samples.add(sample, addresses, writer, &mut self.summary),
            Item::Lifetime(change) => writer.write_lifetime(change),
            Item::ProcessName { pid, name } => writer.name_process(pid.into(), &name),
            Item::ThreadName { pid, tid, name } => {
                writer.name_thread(Thread { pid: pid.into(), tid: tid.into() }, &name);
            }
            Item::Heap { provider, time_ns, change } => {
                self.samples.heaps().change(provider, time_ns, change, writer);
            }
            Item::Memory { pid, time_ns, memory } => {
                counters::write_memory(writer, pid, time_ns, memory)
            }
            Item::Throttled => self.summary.throttles += 1,
            Item::Missing { time_ns, missing } => {
                self.summary.lacks_samples |= missing.what.contains("samples");
                writer.write_missing(&missing, time_ns);
            }
            Item::OwnSpan { name, thread, time_ns, count } => {
                self.notes.own_span(writer, name, thread, time_ns, count);
            }
            Item::QueueSize { time_ns, bytes } => self.notes.queue_size(writer, time_ns, bytes),
        }
    }
}
