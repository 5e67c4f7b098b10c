//! Traces with known contents. Times are in microseconds.

use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Origin, TASK_ARGUMENT, wakeups};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, Record, Scheduling, Thread, ThreadState, Value,
};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Frame, Kind, Module, Sample, Stack, Wait};
use fxtrace_format::words::as_bytes;
use fxtrace_tests::Sandbox;
use std::ops::Range;
use std::sync::Arc;

pub const US: u64 = 1000;
/// 2027-01-15T08:00:00Z.
pub const WALL_CLOCK_NS: u64 = 1_800_000_000_000_000_000;
pub const MAIN: Thread = Thread { pid: 10, tid: 10 };
pub const WORKER: Thread = Thread { pid: 10, tid: 11 };
pub const HELPER: Thread = Thread { pid: 20, tid: 20 };

pub struct Script {
    pub writer: TraceWriter,
    thread: Thread,
    category: &'static str,
}

pub fn number(name: &str, value: u64) -> Argument<'_> {
    Argument::new(name, Value::U64(value))
}

pub fn text<'a>(name: &'a str, value: &'a str) -> Argument<'a> {
    Argument::new(name, Value::String(value.into()))
}

pub fn flag(name: &str) -> Argument<'_> {
    Argument::new(name, Value::Bool(true))
}

/// `functions` starts at the root. Each is in `/bin/server`, unless it is written as `PATH!NAME`.
fn stack(functions: &[&str]) -> Stack {
    let frames = functions.iter().zip(1..).map(|(function, line)| {
        let (path, function) = function.split_once('!').unwrap_or(("/bin/server", function));
        let build_id = if path == "/bin/server" { vec![0xab, 0xcd] } else { Vec::new() };
        let module = Arc::new(Module { path: path.to_owned(), build_id, ..Module::default() });
        let (function, file, address) =
            (function.to_owned(), "main.rs".to_owned(), 0x1000 + u64::from(line));
        Arc::new(Frame { function, module, address, file, line, ..Frame::default() })
    });
    frames.collect()
}

impl Script {
    pub fn new() -> Self {
        Self::on_host("web1", WALL_CLOCK_NS)
    }

    pub fn on_host(host: &str, boot_ns: u64) -> Self {
        let origin = Origin { host: host.to_owned(), boottime_ns: 0, realtime_ns: boot_ns };
        let mut writer = TraceWriter::new(Some(&origin));
        for (thread, process, name) in
            [(MAIN, "server", "main"), (WORKER, "server", "worker"), (HELPER, "helper", "helper")]
        {
            writer.name_process(thread.pid, process.as_bytes());
            writer.name_thread(thread, name.as_bytes());
        }
        Self { writer, thread: MAIN, category: "app" }
    }

    pub fn on(&mut self, thread: Thread) -> &mut Self {
        self.thread = thread;
        self
    }

    pub fn category(&mut self, category: &'static str) -> &mut Self {
        self.category = category;
        self
    }

    pub fn event(
        &mut self,
        kind: EventKind,
        time: u64,
        name: &str,
        detail: u64,
        arguments: &[Argument],
    ) -> &mut Self {
        let event = Event::new(kind, time * US, self.thread, self.category, name);
        let event = Event { detail, arguments: Arguments::new(arguments), ..event };
        self.writer.write_inline(&Record::Event(event)).unwrap();
        self
    }

    pub fn begin(&mut self, time: u64, name: &str) -> &mut Self {
        self.event(EventKind::Begin, time, name, 0, &[])
    }

    pub fn end(&mut self, time: u64) -> &mut Self {
        self.event(EventKind::End, time, "", 0, &[])
    }

    pub fn span(&mut self, time: Range<u64>, name: &str) -> &mut Self {
        self.begin(time.start, name).end(time.end)
    }

    pub fn complete(&mut self, time: Range<u64>, name: &str) -> &mut Self {
        self.event(EventKind::Complete, time.start, name, time.end * US, &[])
    }

    /// This thread makes `task` ready. `functions` may give its stack.
    pub fn wake(&mut self, time: u64, task: u64, functions: &[&str]) -> &mut Self {
        if !functions.is_empty() {
            self.samples_of(Kind::Waker, 1, time..time + 1, functions);
        }
        self.event(EventKind::Instant, time, wakeups::WAKE, 0, &[number(TASK_ARGUMENT, task)])
    }

    pub fn begin_poll(&mut self, time: u64, name: &str, task: u64) -> &mut Self {
        self.event(EventKind::Begin, time, name, 0, &[number(TASK_ARGUMENT, task)])
    }

    pub fn poll(&mut self, time: Range<u64>, name: &str, task: u64) -> &mut Self {
        self.begin_poll(time.start, name, task).end(time.end)
    }

    pub fn life(&mut self, time: Range<u64>, name: &str, id: u64) -> &mut Self {
        self.event(EventKind::AsyncBegin, time.start, name, id, &[]);
        self.event(EventKind::AsyncEnd, time.end, name, id, &[])
    }

    pub fn flow(&mut self, kind: EventKind, time: u64, id: u64) -> &mut Self {
        self.event(kind, time, "call", id, &[])
    }

    /// The thread leaves its CPU in `state`, or with `None` gets one.
    pub fn switch(&mut self, time: u64, state: Option<ThreadState>) -> &mut Self {
        let (tid, idle) = (self.thread.tid, Value::I32(Scheduling::IDLE_WEIGHT));
        let (outgoing_tid, incoming_tid, idle_side) =
            if state.is_some() { (tid, 0, "incoming_weight") } else { (0, tid, "outgoing_weight") };
        let weight = [Argument::new(idle_side, idle)];
        let switch = Scheduling::Switch {
            timestamp: time * US,
            cpu: (tid % 4) as u16,
            outgoing_state: state.unwrap_or(ThreadState::RUNNING),
            outgoing_tid,
            incoming_tid,
            arguments: Arguments::new(&weight),
        };
        self.writer.write_inline(&Record::Scheduling(switch)).unwrap();
        self
    }

    pub fn off_cpu(&mut self, time: Range<u64>, state: ThreadState) -> &mut Self {
        self.switch(time.start, Some(state)).switch(time.end, None)
    }

    /// The thread is woken by the thread `waker`.
    pub fn wakeup(&mut self, time: u64, waker: Thread) -> &mut Self {
        let change = Change::Wakeup { tid: self.thread.tid, waker: Some(waker.tid) };
        let event = ScheduleEvent { time_ns: time * US, cpu: 0, change };
        event.with_record(|record| self.writer.write_inline(&record)).unwrap();
        self
    }

    /// A wait, without the switches around it.
    pub fn wait(&mut self, time: Range<u64>, functions: &[&str], wait: Wait) -> &mut Self {
        let (time_ns, length_ns) = (time.start * US, (time.end - time.start) * US);
        let wait = Some(Wait { length_ns, ..wait });
        self.writer.write_sample(&Sample {
            time_ns,
            kind: Kind::Wait,
            weight: length_ns,
            wait,
            ..self.sample(functions)
        });
        self
    }

    pub fn blocked(&mut self, time: Range<u64>, functions: &[&str], wait: Wait) -> &mut Self {
        self.off_cpu(time.clone(), ThreadState::BLOCKED).wait(time, functions, wait)
    }

    /// A CPU sample every 100 microseconds. See [`stack`] for `functions`.
    pub fn samples(&mut self, time: Range<u64>, functions: &[&str]) -> &mut Self {
        self.samples_of(Kind::CpuClock, 100 * US, time, functions)
    }

    pub fn samples_of(
        &mut self,
        kind: Kind,
        weight: u64,
        time: Range<u64>,
        functions: &[&str],
    ) -> &mut Self {
        let sample = Sample { kind, weight, ..self.sample(functions) };
        for time in time.step_by(100) {
            self.writer.write_sample(&Sample { time_ns: time * US, ..sample.clone() });
        }
        self
    }

    pub fn sample(&self, functions: &[&str]) -> Sample {
        let (pid, tid) = (self.thread.pid as u32, self.thread.tid as u32);
        Sample { pid, tid, stack: stack(functions), ..Sample::default() }
    }

    pub fn note(&mut self, time: u64, name: &str, arguments: &[Argument]) -> &mut Self {
        self.writer.write_note(self.thread.pid, time * US, name, arguments).unwrap();
        self
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.writer.flush_to(&mut bytes).unwrap();
        bytes
    }

    pub fn save(&mut self, sandbox: &Sandbox, name: &str) {
        std::fs::write(sandbox.path(name), self.bytes()).unwrap();
    }

    /// Saves `t.fxt` with a last record that only other tools write.
    pub fn save_with(&mut self, sandbox: &Sandbox, record: Record) {
        let mut words = self.writer.take(Vec::new());
        record.encode(&mut words).unwrap();
        std::fs::write(sandbox.path("t.fxt"), as_bytes(&words)).unwrap();
    }

    /// A new sandbox with this trace as `t.fxt`.
    pub fn sandbox(&mut self) -> Sandbox {
        let sandbox = Sandbox::default();
        self.save(&sandbox, "t.fxt");
        sandbox
    }

    /// Ten requests, 1 ms apart, inside `serve`. Each has a child, an async span, a flow to the
    /// helper, an instant, a counter, two samples and a sleep.
    pub fn add_requests(&mut self) -> &mut Self {
        self.on(MAIN).category("app").begin(0, "serve").switch(0, None);
        for (id, at) in (1..=10).map(|id| (id, id * 1000)) {
            self.on(MAIN).category("http").event(
                EventKind::Begin,
                at,
                "request",
                0,
                &[number("id", id)],
            );
            self.event(EventKind::AsyncBegin, at, "session", id, &[]).flow(
                EventKind::FlowBegin,
                at + 5,
                id,
            );
            self.category("db").span(at + 10..at + 110 + id, "query");
            self.category("http").event(EventKind::Instant, at + 200, "retry", 0, &[]);
            self.event(EventKind::Counter, at + 210, "heap", 0, &[number("bytes", id * 100)]);
            self.event(EventKind::End, at + 500, "request", 0, &[text("status", "ok")]);
            self.samples(at + 50..at + 51, &["main", "query"])
                .samples(at + 150..at + 151, &["main"]);
            self.off_cpu(at + 300..at + 400, ThreadState::BLOCKED);
            self.on(WORKER).event(EventKind::AsyncEnd, at + 700, "session", id, &[]);
            self.on(HELPER)
                .category("rpc")
                .begin(at + 20, "lookup")
                .flow(EventKind::FlowEnd, at + 21, id)
                .end(at + 90);
        }
        self.on(MAIN).category("app").end(11_000)
    }
}
