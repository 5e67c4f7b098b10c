//! A part of a trace that stands alone.
//!
//! A span that overlaps the window is kept whole, so every duration in the result is a true one.

use crate::directory::Directory;
use crate::input::{Scan, Visitor};
use crate::output::Output;
pub use crate::rewriter::Written;
use crate::rewriter::{Rewriter, time_and_thread};
use crate::switches::Switch;
use crate::timeline::{Survey, Timeline};
use crate::{Error, Input, Result, events};
use fxtrace_format::categories::CategoryFilter;
use fxtrace_format::conventions::{OWN_CATEGORY, Origin};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{
    Event, EventKind, KernelObject, Profiler, ProfilerData, Record, Thread,
};
use fxtrace_format::stacks::Sample;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// How many processes or categories a refusal lists.
const MAX_LISTED: usize = 20;

/// A moment in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Nanoseconds after its first timestamp.
    AfterStart(u64),
    /// Nanoseconds before its last.
    BeforeEnd(u64),
    /// Nanoseconds since the Unix epoch.
    WallClock(u64),
}

/// What to keep. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The start of the window.
    pub from: Option<Moment>,
    /// The end of the window.
    pub to: Option<Moment>,
    /// Pids, or names of processes.
    pub processes: Vec<String>,
    /// Applies to events. Samples and thread states have no category, and stay.
    pub categories: Option<CategoryFilter>,
}

/// Writes the selected part of `input`, and refuses if that is nothing.
pub fn cut(input: Input, selection: &Selection, output: Output) -> Result<(Written, Scan)> {
    let mut timeline = Timeline::new(input);
    let survey = timeline.survey()?;
    let directory = &survey.directory;
    let pids = pids(&selection.processes, directory)?;
    let mut cutter = Cutter {
        window: window(selection, &survey)?,
        tids: directory
            .threads
            .keys()
            .filter(|thread| pids.contains(&thread.pid))
            .map(|thread| thread.tid)
            .collect(),
        pids: (!selection.processes.is_empty()).then_some(pids),
        categories: selection.categories.as_ref(),
        directory,
        verdicts: FxHashMap::default(),
        refused: Some(BTreeSet::new()),
        stacks: FxHashMap::default(),
        async_spans: FxHashMap::default(),
        on_cpu: FxHashMap::default(),
        out: Rewriter::new(directory.origin.as_ref(), output),
    };
    timeline.input().scan(&mut cutter)?;
    Ok((cutter.finish()?, survey.scan.clone()))
}

fn window(selection: &Selection, survey: &Survey) -> Result<RangeInclusive<u64>> {
    let time = &survey.time;
    let resolve = |moment| match moment {
        Moment::AfterStart(nanos) => Ok(time.start.saturating_add(nanos)),
        Moment::BeforeEnd(nanos) => Ok(time.end.saturating_sub(nanos)),
        Moment::WallClock(nanos) => match &survey.directory.origin {
            Some(origin) => {
                Ok(nanos.saturating_add(origin.boottime_ns).saturating_sub(origin.realtime_ns))
            }
            None => Err(Error::Refused(
                "this trace does not say what wall-clock time it was recorded at".to_owned(),
            )),
        },
    };
    let (from, to) =
        (selection.from.map_or(Ok(0), resolve)?, selection.to.map_or(Ok(u64::MAX), resolve)?);
    let lasts = std::time::Duration::from_nanos(time.end - time.start);
    match () {
        _ if from > time.end || to < time.start => {
            Err(Error::Refused(format!("that time is outside the trace, which lasts {lasts:.3?}")))
        }
        _ if from > to => Err(Error::Refused("the window ends before it starts".to_owned())),
        _ => Ok(from..=to),
    }
}

fn pids(wanted: &[String], directory: &Directory) -> Result<FxHashSet<u64>> {
    let mut pids = FxHashSet::default();
    for wanted in wanted.iter().map(|wanted| wanted.trim()) {
        let is_wanted = |pid: &u64| {
            wanted.parse() == Ok(*pid)
                || wanted == directory.process_name(*pid)
                || wanted == directory.process_label(*pid)
        };
        let found: Vec<_> = directory.processes.keys().copied().filter(is_wanted).collect();
        if found.is_empty() {
            let known = directory.processes.keys().take(MAX_LISTED);
            let known: Vec<_> =
                known.map(|pid| format!("{} ({pid})", directory.process_label(*pid))).collect();
            return Err(Error::Refused(format!(
                "the trace has no process `{wanted}`; it has {}",
                known.join(", ")
            )));
        }
        pids.extend(found);
    }
    Ok(pids)
}

/// What became of a span's begin.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Written,
    Dropped,
    /// It came before the window, and waits at this place in its thread's held words.
    Held(usize),
}

#[derive(Default)]
struct Stack {
    open: Vec<Fate>,
    held: Vec<u64>,
}

impl Stack {
    /// The thread has reached the window, so the spans that it is in overlap it.
    fn release(&mut self, out: &mut Rewriter) {
        if !self.held.is_empty() {
            out.held(&std::mem::take(&mut self.held));
            self.open
                .iter_mut()
                .filter(|fate| **fate != Fate::Dropped)
                .for_each(|fate| *fate = Fate::Written);
        }
    }
}

/// The halves of the async spans with one id and name that have yet to meet.
enum Halves {
    /// Innermost last. A begin before the window is held.
    Begins(Stack),
    End(Vec<u64>),
}

struct Cutter<'a> {
    window: RangeInclusive<u64>,
    pids: Option<FxHashSet<u64>>,
    tids: FxHashSet<u64>,
    categories: Option<&'a CategoryFilter>,
    directory: &'a Directory,
    /// Whether the filter takes each interned category, by pid and serial.
    verdicts: FxHashMap<(u64, u64), bool>,
    /// The first few categories that the filter refused, until it takes one.
    refused: Option<BTreeSet<String>>,
    stacks: FxHashMap<Thread, Stack>,
    async_spans: FxHashMap<(u64, Vec<u8>), Halves>,
    /// By tid: the last switch before the window, which says how the thread enters it.
    on_cpu: FxHashMap<u64, Switch>,
    out: Rewriter,
}

impl Cutter<'_> {
    fn finish(mut self) -> Result<Written> {
        for stack in self.stacks.values_mut() {
            stack.release(&mut self.out);
        }
        for halves in self.async_spans.values_mut() {
            if let Halves::Begins(stack) = halves {
                stack.release(&mut self.out);
            }
        }
        if let Some((filter, refused)) = self.categories.zip(self.refused.take())
            && filter.patterns().any(|pattern| !pattern.excludes)
            && !refused.is_empty()
        {
            let known = Vec::from_iter(refused).join(", ");
            return Err(Error::Refused(format!(
                "no event is in a category that `{filter}` takes; the trace has {known}"
            )));
        }
        let written = self.out.written();
        if written.events + written.samples == 0 && self.on_cpu.is_empty() {
            return Err(Error::Refused("nothing in the trace matches the selection".to_owned()));
        }
        for (tid, last) in std::mem::take(&mut self.on_cpu) {
            let time_ns = last.time_ns.max(*self.window.start());
            if last.time_ns < *self.window.start() {
                self.out.switch(
                    Switch { time_ns, ..last }.map_tids(|other| (other == tid).then_some(tid)),
                );
            }
        }
        self.out.finish()
    }

    fn takes_process(&self, pid: u64) -> bool {
        self.pids.as_ref().is_none_or(|pids| pids.contains(&pid))
    }

    fn takes(&mut self, event: &Event, tables: &Tables, pid: u64) -> bool {
        let (Some(filter), true) = (self.categories, self.takes_process(pid)) else {
            return self.takes_process(pid);
        };
        let mut judge = || {
            let providers =
                [&*tables.provider_name(), self.directory.process_name(pid)].map(str::to_owned);
            // Once written again, a trace has one provider, and only processes tell programs apart.
            let is_own = providers[0].is_empty() || providers[0] == OWN_CATEGORY;
            let category = tables.text(event.category);
            let is_taken = filter
                .matches(providers[usize::from(is_own)].as_bytes(), tables.bytes(event.category));
            match &mut self.refused {
                Some(refused) if !is_taken && refused.len() < MAX_LISTED => {
                    _ = refused.insert(category.into_owned())
                }
                refused if is_taken && category != OWN_CATEGORY => *refused = None,
                _ => {}
            }
            is_taken
        };
        match tables.serial(event.category) {
            Some(serial) => *self.verdicts.entry((pid, serial)).or_insert_with(judge),
            None => judge(),
        }
    }

    fn begin(
        stack: &mut Stack,
        fate: Option<bool>,
        event: &Event,
        tables: &Tables,
        out: &mut Rewriter,
    ) {
        stack.open.push(match fate {
            None => Fate::Dropped,
            Some(true) => Fate::Written,
            Some(false) => Fate::Held(stack.held.len()),
        });
        match fate {
            None => {}
            Some(true) => out.event(event, tables),
            Some(false) => events::hold(event, tables, &mut stack.held),
        }
    }

    fn end(stack: &mut Stack, event: &Event, tables: &Tables, out: &mut Rewriter) {
        match stack.open.pop() {
            Some(Fate::Written) => out.event(event, tables),
            Some(Fate::Held(at)) => stack.held.truncate(at),
            Some(Fate::Dropped) | None => {}
        }
    }

    fn async_half(&mut self, event: &Event, tables: &Tables, fate: Option<bool>) {
        let key = (event.detail, tables.bytes(event.name).to_vec());
        let (mut stack, early_end) = match self.async_spans.remove(&key) {
            Some(Halves::Begins(stack)) => (stack, Vec::new()),
            Some(Halves::End(held)) => (Stack::default(), held),
            None => Default::default(),
        };
        let no_tables = Tables::default();
        let end = match event.kind {
            EventKind::AsyncBegin => {
                if fate == Some(true) {
                    stack.release(&mut self.out);
                }
                Self::begin(&mut stack, fate, event, tables, &mut self.out);
                let is_its_end = |end: &Event| end.timestamp >= tables.nanos(event.timestamp);
                events::held(&early_end).filter(is_its_end).map(|end| (end, &no_tables))
            }
            _ if stack.open.is_empty() => {
                let mut held = Vec::new();
                events::hold(event, tables, &mut held);
                self.async_spans.insert(key, Halves::End(held));
                return;
            }
            _ => Some((*event, tables)),
        };
        if let Some((end, tables)) = end {
            if tables.nanos(end.timestamp) >= *self.window.start() {
                stack.release(&mut self.out);
            }
            Self::end(&mut stack, &end, tables, &mut self.out);
        }
        if !stack.open.is_empty() {
            self.async_spans.insert(key, Halves::Begins(stack));
        }
    }

    fn switch(&mut self, switch: Switch) {
        let switch =
            switch.map_tids(|tid| (self.pids.is_none() || self.tids.contains(&tid)).then_some(tid));
        if self.window.contains(&switch.time_ns) {
            self.out.switch(switch);
            switch.tids().for_each(|tid| _ = self.on_cpu.entry(tid).or_insert(switch));
        } else if switch.time_ns < *self.window.start() && switch.woken.is_none() {
            for tid in switch.tids() {
                let last = self.on_cpu.entry(tid).or_insert(switch);
                if last.time_ns <= switch.time_ns || last.time_ns >= *self.window.start() {
                    *last = switch;
                }
            }
        }
    }
}

impl Visitor for Cutter<'_> {
    fn event(&mut self, event: &Event, tables: &Tables) {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        let has_reached = time >= *self.window.start();
        let is_wanted = time <= *self.window.end() && self.takes(event, tables, thread.pid);
        let fate = is_wanted.then_some(has_reached);
        if matches!(event.kind, EventKind::AsyncBegin | EventKind::AsyncEnd) {
            return self.async_half(event, tables, fate);
        }
        let (stack, out) = (self.stacks.entry(thread).or_default(), &mut self.out);
        let is_complete_in_window =
            event.kind == EventKind::Complete && tables.nanos(event.detail) >= *self.window.start();
        if has_reached || is_complete_in_window {
            stack.release(out);
        }
        match event.kind {
            EventKind::Begin => Self::begin(stack, fate, event, tables, out),
            EventKind::End => Self::end(stack, event, tables, out),
            _ if is_wanted && (has_reached || is_complete_in_window) => out.event(event, tables),
            _ => {}
        }
    }

    fn record(&mut self, entry: &Entry) {
        let (mut record, tables) = (entry.record, entry.tables);
        let is_wanted = match record {
            Record::Scheduling(record) => return self.switch(Switch::new(&record, tables)),
            Record::KernelObject(object) => match object.kind {
                KernelObject::PROCESS => self.takes_process(object.koid),
                KernelObject::THREAD => self.pids.is_none() || self.tids.contains(&object.koid),
                _ => Origin::from_record(&record, tables).is_none(),
            },
            _ => {
                // Later backtraces need the modules and mappings, whenever those were written.
                let is_lasting = matches!(record, Record::Profiler(Profiler { data, .. }) if !matches!(data, ProfilerData::Backtrace(_)));
                let (time, thread) = time_and_thread(&mut record);
                (is_lasting || time.is_none_or(|time| self.window.contains(&tables.nanos(*time))))
                    && thread.is_none_or(|thread| self.takes_process(tables.thread(*thread).pid))
            }
        };
        if is_wanted {
            self.out.record(&record, tables);
        }
    }

    fn sample(&mut self, sample: Sample) {
        if self.window.contains(&sample.time_ns) && self.takes_process(sample.pid.into()) {
            self.out.sample(&sample);
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.out.drain()
    }
}
