//! Traces shaped like a recorded service's: four processes of four threads, interleaved in runs.

use anyhow::Result;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{PARENT_ARGUMENT, TASK_ARGUMENT};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, Metadata, Record, Scheduling, StringRef, Thread,
    ThreadRef, ThreadState, Value,
};
use fxtrace_format::stacks::{Frame, Sample, Stack};
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

const THREADS: u64 = 16;
const THREADS_PER_PROCESS: u64 = 4;
const RUN_WORDS: usize = (56 << 10) / WORD_BYTES;
/// The writer of the samples is provider 1.
const FIRST_PROVIDER: u32 = 2;

/// The strings from index 1, which the names of [`PHASES`] follow.
const STRINGS: [&str; 9] =
    ["app", "request", "session", "id", "path", "heap", "retry", TASK_ARGUMENT, PARENT_ARGUMENT];
const PHASES: u64 = 200;

#[derive(Clone, Copy)]
pub enum Workload {
    /// The SDK's macros: nested spans, with an async span, a flow, a counter and an instant now and then.
    Spans,
    /// The `tracing` layer: every span is a task, and each request is polled twice.
    Tasks,
}

struct Generator {
    words: Vec<u64>,
    time: u64,
    random: u64,
    last_id: u64,
}

fn string(text: &str) -> StringRef<'static> {
    StringRef::Index(STRINGS.iter().position(|known| *known == text).map_or(0, |at| at as u16 + 1))
}

fn number(name: &str, value: u64) -> Argument<'static> {
    Argument { name: string(name), value: Value::U64(value) }
}

impl Generator {
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) % limit
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn phase(&mut self) -> StringRef<'static> {
        StringRef::Index((STRINGS.len() as u64 + 1 + self.below(PHASES)) as u16)
    }

    fn event_at(
        &mut self,
        time: u64,
        kind: EventKind,
        name: StringRef,
        detail: u64,
        arguments: &[Argument],
    ) {
        let event = Event::new(kind, time, ThreadRef::Index(1), string("app"), name);
        Event { detail, arguments: Arguments::new(arguments), ..event }.write(&mut self.words);
    }

    fn event(&mut self, kind: EventKind, name: StringRef, detail: u64, arguments: &[Argument]) {
        let scale = 64 << self.below(8);
        self.time += 20 + self.below(scale);
        self.event_at(self.time, kind, name, detail, arguments);
    }

    fn span(&mut self, name: StringRef, arguments: &[Argument], inside: impl FnOnce(&mut Self)) {
        self.event(EventKind::Begin, name, 0, arguments);
        inside(self);
        self.event(EventKind::End, name, 0, &[]);
    }

    fn request_of_spans(&mut self) {
        let (id, request) = (self.new_id(), string("request"));
        let path = Argument { name: string("path"), value: Value::String("/api/orders".into()) };
        self.span(request, &[number("id", id), path], |this| {
            for _ in 0..1 + this.below(4) {
                let (outer, inner) = (this.phase(), this.phase());
                this.span(outer, &[], |this| this.span(inner, &[], |_| {}));
            }
            let pair = match this.below(8) {
                0 => [EventKind::AsyncBegin, EventKind::AsyncEnd],
                1 => [EventKind::FlowBegin, EventKind::FlowEnd],
                2 => {
                    return this.event(
                        EventKind::Counter,
                        string("heap"),
                        0,
                        &[number("id", id % 4096)],
                    );
                }
                3 => return this.event(EventKind::Instant, string("retry"), 0, &[]),
                _ => return,
            };
            pair.into_iter().for_each(|kind| this.event(kind, string("session"), id, &[]));
        });
    }

    fn request_of_tasks(&mut self) {
        let (id, request, mut born) = (self.new_id(), string("request"), 0);
        let children = |this: &mut Self| {
            for _ in 0..1 + this.below(2) {
                let (name, child) = (this.phase(), this.new_id());
                this.span(
                    name,
                    &[number(TASK_ARGUMENT, child), number(PARENT_ARGUMENT, id)],
                    |_| {},
                );
            }
        };
        self.span(request, &[number(TASK_ARGUMENT, id), number("id", id)], |this| {
            born = this.time;
            children(this);
        });
        self.event_at(born, EventKind::AsyncBegin, request, id, &[number("id", id)]);
        self.span(request, &[number(TASK_ARGUMENT, id)], children);
        self.event(EventKind::AsyncEnd, request, id, &[]);
    }
}

impl Workload {
    /// Writes at least `bytes` bytes, and says how many spans are called `request`.
    pub fn write(self, path: &Path, bytes: u64) -> Result<u64> {
        let (mut file, mut profiler) = (File::create(path)?, TraceWriter::new(None));
        let mut generator =
            Generator { words: profiler.take(Vec::new()), time: 0, random: 1, last_id: 0 };
        let texts = STRINGS
            .map(str::to_owned)
            .into_iter()
            .chain((0..PHASES).map(|phase| format!("phase {phase}")));
        let texts: Vec<_> = texts.collect();
        for provider in (FIRST_PROVIDER..).take((THREADS / THREADS_PER_PROCESS) as usize) {
            Record::Metadata(Metadata::ProviderInfo { provider, name: b"server" })
                .encode(&mut generator.words)?;
            for (text, index) in texts.iter().zip(1..) {
                Record::String { index, text: text.as_bytes() }.encode(&mut generator.words)?;
            }
        }
        let frames = (0..500).map(|index| {
            Arc::new(Frame { function: format!("function {index}"), ..Frame::default() })
        });
        let frames: Vec<_> = frames.collect();
        let stack = |_| (0..30).map(|_| frames[generator.below(500) as usize].clone()).collect();
        let stacks: Vec<Stack> = (0..500).map(stack).collect();

        let (mut written, mut requests, mut clocks) = (0, 0, [0; THREADS as usize]);
        for number in (0..THREADS).cycle() {
            let process = number / THREADS_PER_PROCESS;
            let (thread, provider) =
                (Thread { pid: 100 + process, tid: 200 + number }, FIRST_PROVIDER + process as u32);
            Record::Metadata(Metadata::ProviderSection { provider })
                .encode(&mut generator.words)?;
            Record::Thread { index: 1, thread }.encode(&mut generator.words)?;
            let began = clocks[number as usize];
            generator.time = began;
            while generator.words.len() < RUN_WORDS {
                requests += 1;
                match self {
                    Self::Spans => generator.request_of_spans(),
                    Self::Tasks => generator.request_of_tasks(),
                }
            }
            clocks[number as usize] = generator.time;

            // A sample and a context switch each millisecond.
            for time_ns in (began..generator.time).step_by(1_000_000) {
                let (stack, pid, tid) = (
                    stacks[generator.below(500) as usize].clone(),
                    thread.pid as u32,
                    thread.tid as u32,
                );
                profiler.write_sample(&Sample {
                    time_ns,
                    pid,
                    tid,
                    cpu: 0,
                    stack,
                    ..Sample::default()
                });
                profiler.write_inline(&Record::Scheduling(Scheduling::Switch {
                    timestamp: time_ns,
                    cpu: 0,
                    outgoing_state: ThreadState::RUNNING,
                    outgoing_tid: 1,
                    incoming_tid: thread.tid,
                    arguments: Arguments::NONE,
                }))?;
            }
            Record::Metadata(Metadata::ProviderSection { provider: 1 })
                .encode(&mut generator.words)?;
            generator.words.extend(profiler.take(Vec::new()));
            file.write_all(as_bytes(&generator.words))?;
            written += (generator.words.len() * WORD_BYTES) as u64;
            generator.words.clear();
            if written >= bytes {
                break;
            }
        }
        // Otherwise the kernel would be writing the file out during the measurements.
        file.sync_all()?;
        Ok(requests)
    }
}
