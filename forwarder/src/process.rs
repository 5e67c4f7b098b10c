//! A provider's process as one recording shows it: its ids in the trace, and its open spans.

use crate::async_spans::{IdEvent, OpenAsyncSpans};
use crate::lifetimes::Lifetimes;
use fxtrace_format::conventions::ids::{kernel_id, notes_track};
use fxtrace_format::conventions::{END_LOST_ARGUMENT, OWN_CATEGORY, UNFINISHED_ARGUMENT, WRITER};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef, Value};
use fxtrace_format::writer::{Provider, Run, RunSummary, decode_events};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What it takes to end an async span.
struct AsyncBegin {
    id: u64,
    time_ns: u64,
    category: u16,
    /// A string index, or inline text.
    name: Result<u16, Box<[u8]>>,
}

impl AsyncBegin {
    fn new(begin: IdEvent) -> Self {
        let name = match begin.name() {
            StringRef::Index(index) => Ok(index),
            StringRef::Inline(text) => Err(text.into()),
        };
        Self { id: begin.id(), time_ns: begin.time_ns(), category: begin.header().category(), name }
    }
}

pub(crate) struct Process {
    /// With the kernel's pid, until the first record needs the trace's.
    provider: Arc<Provider>,
    has_trace_pid: bool,
    /// The kernel's name for the program.
    comm: String,
    joined_ns: u64,
    last_ns: u64,
    last_drop_ns: u64,
    /// By the kernel's tid: the trace's tid, and the time of the thread's latest event.
    thread_ids: FxHashMap<u64, (u64, u64)>,
    /// By the trace's tid: the threads that have open spans, as runs without records.
    open_threads: FxHashMap<u64, Run<'static>>,
    async_spans: OpenAsyncSpans<AsyncBegin>,
}

impl Process {
    pub fn new(provider: Arc<Provider>, comm: Option<String>, joined_ns: u64) -> Self {
        let comm = comm.unwrap_or_else(|| provider.name.clone());
        let (has_trace_pid, last_ns, last_drop_ns, thread_ids, open_threads, async_spans) =
            Default::default();
        Self {
            provider,
            has_trace_pid,
            comm,
            joined_ns,
            last_ns,
            last_drop_ns,
            thread_ids,
            open_threads,
            async_spans,
        }
    }

    pub fn provider(&self) -> &Arc<Provider> {
        &self.provider
    }

    /// The provider with the trace's pid, for a record at `time_ns`.
    pub fn identify(&mut self, time_ns: u64, lifetimes: &mut Lifetimes) -> Arc<Provider> {
        self.last_ns = self.last_ns.max(time_ns);
        if !std::mem::replace(&mut self.has_trace_pid, true) {
            let pid = lifetimes.of_process(self.provider.pid, time_ns, self.comm.as_bytes());
            lifetimes.set_provider_name(pid, &self.provider.name);
            self.provider = self.provider.with_pid(pid);
        }
        self.provider.clone()
    }

    /// Gives `run` the trace's pid and tid. Returns false if the trace has no use for the run.
    pub fn identify_run(&mut self, run: &mut Run, lifetimes: &mut Lifetimes) -> bool {
        let ends_known_thread = run.is_last && self.thread_ids.contains_key(&run.tid);
        if run.records.is_empty() && run.open_before.is_empty() && !ends_known_thread {
            return false;
        }
        let time_ns = if run.summary.last_ns == 0 { self.joined_ns } else { run.summary.last_ns };
        run.provider = self.identify(time_ns, lifetimes);
        let (tid, is_main) = (run.tid, run.tid == kernel_id(run.provider.pid));
        let thread = self.thread_ids.entry(tid).or_insert_with(|| match is_main {
            true => (run.provider.pid, 0),
            false => (lifetimes.of_thread(run.provider.pid, tid, time_ns, &run.thread_name), 0),
        });
        (run.tid, thread.1) = (thread.0, time_ns);
        if run.is_last {
            self.thread_ids.remove(&tid);
            if !is_main {
                lifetimes.end_for_provider(tid, time_ns);
            }
        }
        true
    }

    /// Follows the spans of `run`, and ends those that its thread left open when it ended.
    pub fn follow_spans(&mut self, run: &mut Run) {
        self.async_spans.observe(run, AsyncBegin::new);
        if run.is_last {
            end_thread_spans(run, run.summary.last_ns);
        }
        match run.open_after.is_empty() {
            true => self.open_threads.remove(&run.tid),
            false => self.open_threads.insert(run.tid, run.after()),
        };
    }

    pub fn note_drop(&mut self, time_ns: u64) {
        self.last_drop_ns = self.last_drop_ns.max(time_ns);
    }

    pub fn has_open_spans(&self) -> bool {
        !self.open_threads.is_empty() || self.async_spans.iter().next().is_some()
    }

    /// The process has exited or called `exec`. Returns the runs that end its open spans.
    pub fn end(self, time_ns: u64, lifetimes: &mut Lifetimes) -> Vec<Run<'static>> {
        let time_ns = time_ns.max(self.last_ns);
        for (tid, (_, last_ns)) in &self.thread_ids {
            if *tid != kernel_id(self.provider.pid) {
                lifetimes.end_for_provider(*tid, *last_ns);
            }
        }
        if self.has_trace_pid {
            lifetimes.end_for_provider(kernel_id(self.provider.pid), self.last_ns);
        }
        let async_ends = self.async_ends(time_ns);
        let mut runs: Vec<_> = self.open_threads.into_values().collect();
        runs.iter_mut().for_each(|run| end_thread_spans(run, time_ns));
        runs.extend(async_ends);
        runs
    }

    fn async_ends(&self, time_ns: u64) -> Option<Run<'static>> {
        let mut open: Vec<_> = self.async_spans.iter().collect();
        // Spans with one id nest, so the latest ends first.
        open.sort_unstable_by_key(|begin| std::cmp::Reverse(begin.time_ns));
        let mut records = Vec::new();
        for begin in open {
            let name = begin
                .name
                .as_ref()
                .map_or_else(|it| StringRef::Inline(it), |it| StringRef::Index(*it));
            let end = Event::new(
                EventKind::AsyncEnd,
                time_ns,
                THIS_THREAD,
                StringRef::Index(begin.category),
                name,
            );
            // The real end may have been among the dropped events.
            let flag = if self.last_drop_ns > begin.time_ns {
                END_LOST_ARGUMENT
            } else {
                UNFINISHED_ARGUMENT
            };
            write_flagged(Event { detail: begin.id, ..end }, flag, &mut records);
        }
        (!records.is_empty()).then(|| Run {
            provider: self.provider.clone(),
            tid: notes_track(self.provider.pid).tid,
            thread_name: OWN_CATEGORY.as_bytes().into(),
            open_before: Arc::default(),
            open_after: Arc::default(),
            records: records.into(),
            summary: RunSummary { last_ns: time_ns, has_async: true, ..RunSummary::default() },
            is_last: true,
        })
    }
}

const THIS_THREAD: ThreadRef = ThreadRef::Index(WRITER);

/// Makes `run` its thread's last, with an end at `time_ns` for each span that is still open.
fn end_thread_spans(run: &mut Run, time_ns: u64) {
    let open = std::mem::take(&mut run.open_after);
    for (begin, _) in decode_events(&open).collect::<Vec<_>>().iter().rev() {
        run.summary.last_ns = run.summary.last_ns.max(time_ns).max(begin.timestamp);
        let end = Event::new(
            EventKind::End,
            run.summary.last_ns,
            THIS_THREAD,
            begin.category,
            StringRef::EMPTY,
        );
        write_flagged(end, UNFINISHED_ARGUMENT, run.records.to_mut());
    }
    run.is_last = true;
}

/// Leaves out an event whose inline name leaves no room for the flag.
fn write_flagged(end: Event, flag: &str, out: &mut Vec<u64>) {
    let flag = [Argument::new(flag, Value::Bool(true))];
    let _ = Event { arguments: Arguments::new(&flag), ..end }.encode(out);
}
