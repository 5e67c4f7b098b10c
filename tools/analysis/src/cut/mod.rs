//! A part of a trace that stands alone.
//!
//! A span that overlaps the window is kept whole, so every duration in the result is a true one.

mod blocks;
mod scrub;
mod selection;
mod spans;

pub use scrub::{Scrubbed, Scrubbing};
pub use selection::{Moment, Selection};

use crate::error::{Error, Result};
use crate::events;
use crate::input::Input;
use crate::output::Output;
use crate::rewriter::{Rewriter, Written, time_and_thread};
use crate::scan::{Scan, Visitor};
use crate::selecting::Selected;
use crate::stacks::clipped;
use crate::timeline::Timeline;
use blocks::EarlierBlocks;
use fxtrace_format::conventions::heap::HEAP_ENDED;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::conventions::{Missing, Origin};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{
    Event, EventKind, KernelObject, Profiler, ProfilerData, Record, Thread,
};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Kinds, Sample};
use rustc_hash::FxHashMap;
use scrub::Scrubber;
use selection::Categories;
use spans::{AsyncSpans, Decision, OpenSpans};
use std::ops::RangeInclusive;

/// What a cut did.
#[derive(Debug)]
pub struct Cut {
    /// The result.
    pub written: Written,
    /// What was read.
    pub scan: Scan,
    /// The input has no event, sample or thread state, so neither has the result.
    pub is_empty: bool,
    /// What was masked or dropped.
    pub scrubbed: Option<Scrubbed>,
}

/// Writes the selected part of `input`, and refuses a selection that misses all that is there.
pub fn cut(
    input: Input,
    selection: &Selection,
    scrubbing: &Scrubbing,
    output: Output,
) -> Result<Cut> {
    let mut timeline = Timeline::new(input);
    let outline = timeline.select()?;
    let process_table = &outline.process_table;
    let selected = timeline.widen().unwrap_or_default();
    let (asked, extent) = (selection.window(&outline)?, selected.extent());
    let window = *asked.start().max(extent.start())..=*asked.end().min(extent.end());
    if window.is_empty() && !outline.is_empty {
        return Err(nothing_matches());
    }
    let mut cutter = Cutter {
        selected,
        categories: selection
            .categories
            .as_ref()
            .map(|filter| Categories::new(filter, process_table)),
        thread_spans: FxHashMap::default(),
        async_spans: AsyncSpans::new(*window.start()),
        on_cpu: FxHashMap::default(),
        blocks: EarlierBlocks::default(),
        scrubber: Scrubber::new(scrubbing),
        window,
        out: Rewriter::new(process_table.origin.as_ref(), output),
    };
    timeline.input().scan(&mut cutter)?;
    let has_states = !cutter.on_cpu.is_empty();
    let in_selection = |missing: &&Missing| {
        let (from, until) = (missing.from_ns.unwrap_or(0), missing.until_ns.unwrap_or(u64::MAX));
        (missing.pid == 0 || cutter.selected.has_pid(missing.pid))
            && from <= *cutter.window.end()
            && until >= *cutter.window.start()
    };
    let mut missing: Vec<_> = outline.missing.iter().filter(in_selection).cloned().collect();
    missing.extend(outline.scan.missing_from_copy());
    let first_ns = outline.time.start.max(*cutter.window.start());
    let scrubbed = cutter.scrubber.take().map(Scrubber::finish);
    let mut out = cutter.finish()?;
    let Written { events, samples, .. } = out.written();
    if events + samples == 0 && !has_states && !outline.is_empty {
        return Err(nothing_matches());
    }
    missing.iter().for_each(|missing| out.writer.write_missing(missing, first_ns));
    out.count_refused(timeline.left_out());
    if outline.has_uncounted_loss() {
        out.writer.write_uncounted_loss();
    }
    Ok(Cut { written: out.finish()?, scan: outline.scan, is_empty: outline.is_empty, scrubbed })
}

fn nothing_matches() -> Error {
    Error::Refused("nothing in the trace matches the selection".to_owned())
}

struct Cutter<'a> {
    window: RangeInclusive<u64>,
    selected: Selected,
    categories: Option<Categories<'a>>,
    thread_spans: FxHashMap<Thread, OpenSpans>,
    async_spans: AsyncSpans,
    /// By tid: the last switch before the window, which says how the thread enters it.
    on_cpu: FxHashMap<u64, ScheduleEvent>,
    blocks: EarlierBlocks,
    scrubber: Option<Scrubber>,
    out: Rewriter,
}

impl Cutter<'_> {
    /// Writes what was still held back.
    fn finish(mut self) -> Result<Rewriter> {
        self.categories.map_or(Ok(()), Categories::finish)?;
        for spans in self.thread_spans.values_mut() {
            spans.release(&mut self.out);
        }
        self.async_spans.finish(&mut self.out);
        self.blocks.finish(&self.window, &mut self.out);
        let time_ns = *self.window.start();
        for (tid, last) in self.on_cpu.into_iter().filter(|(_, last)| last.time_ns < time_ns) {
            let own_side =
                ScheduleEvent { time_ns, ..last }.map_tids(|other| (other == tid).then_some(tid));
            own_side.into_iter().for_each(|event| self.out.schedule(event));
        }
        Ok(self.out)
    }

    fn takes(&mut self, event: &Event, tables: &Tables, pid: u64) -> bool {
        self.categories.as_mut().is_none_or(|filter| filter.takes(event.category, tables, pid))
    }

    fn add(&mut self, decision: Decision, event: &Event, tables: &Tables) {
        let (thread, is_wanted) = (tables.thread(event.thread), decision != Decision::Dropped);
        let has_reached = tables.nanos(event.timestamp) >= *self.window.start();
        if matches!(event.kind, EventKind::AsyncBegin | EventKind::AsyncEnd) {
            return self.async_spans.add(decision, event, tables, &mut self.out);
        }
        let (spans, out) = (self.thread_spans.entry(thread).or_default(), &mut self.out);
        let is_complete_in_window =
            event.kind == EventKind::Complete && tables.nanos(event.detail) >= *self.window.start();
        if has_reached || is_complete_in_window {
            spans.release(out);
        }
        match event.kind {
            EventKind::Begin => spans.begin(decision, event, tables, out),
            EventKind::End => spans.end(event, tables, out),
            _ if is_wanted && (has_reached || is_complete_in_window) => out.event(event, tables),
            _ => {}
        }
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        let Some(event) = event.map_tids(|tid| self.selected.involves(tid).then_some(tid)) else {
            return;
        };
        if self.window.contains(&event.time_ns) {
            self.out.schedule(event);
            event.tids().for_each(|tid| _ = self.on_cpu.entry(tid).or_insert(event));
        } else if event.time_ns < *self.window.start()
            && matches!(event.change, Change::Switch { .. })
        {
            for tid in event.tids() {
                let last = self.on_cpu.entry(tid).or_insert(event);
                if last.time_ns <= event.time_ns || last.time_ns >= *self.window.start() {
                    *last = event;
                }
            }
        }
    }
}

impl Visitor for Cutter<'_> {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        // Notes of missing data apply whenever they were written, so they are written afresh at the end.
        if !self.selected.takes_event(event, tables) || Missing::from_event(event, tables).is_some()
        {
            return;
        }
        let has_reached = time >= *self.window.start();
        if !has_reached
            && is_notes_track(thread)
            && tables.bytes(event.name) == HEAP_ENDED.as_bytes()
        {
            self.blocks.forget_program(thread.pid, time);
        }
        let is_wanted = time <= *self.window.end() && self.takes(event, tables, thread.pid);
        let decision = match (is_wanted, has_reached) {
            (true, true) => Decision::Written,
            (true, false) => Decision::Held,
            (false, _) => Decision::Dropped,
        };
        // An end is written after the window too, if its begin was.
        let is_end = matches!(event.kind, EventKind::End | EventKind::AsyncEnd);
        let scrubber = self.scrubber.as_mut().filter(|_| is_wanted || is_end);
        match scrubber.and_then(|scrubber| scrubber.event(event, tables)) {
            Some(words) => events::held(&words)
                .for_each(|event| self.add(decision, &event, &Tables::default())),
            None => self.add(decision, event, tables),
        }
    }

    fn record(&mut self, entry: &Entry) {
        let (mut record, tables) = (entry.record, entry.tables);
        let is_wanted = match record {
            Record::Scheduling(record) => {
                return self.schedule(ScheduleEvent::new(&record, tables));
            }
            Record::KernelObject(object) => match object.kind {
                KernelObject::PROCESS => self.selected.has_pid(object.koid),
                KernelObject::THREAD => self.selected.has_tid(object.koid),
                _ => Origin::from_record(&record, tables).is_none(),
            },
            _ => {
                // Later backtraces need the modules and mappings, whenever those were written.
                let is_lasting = match record {
                    Record::Profiler(Profiler { data, .. }) => {
                        !matches!(data, ProfilerData::Backtrace(_))
                    }
                    _ => false,
                };
                let (time, thread) = time_and_thread(&mut record);
                (is_lasting || time.is_none_or(|time| self.window.contains(&tables.nanos(*time))))
                    && thread.is_none_or(|thread| self.selected.has_pid(tables.thread(*thread).pid))
            }
        };
        if is_wanted
            && self.scrubber.as_mut().is_none_or(|scrubber| scrubber.keeps_record(&record, tables))
        {
            self.out.record(&record, tables);
        }
    }

    fn sample(&mut self, sample: Sample) {
        if !self.selected.takes_sample(&sample) {
            return;
        }
        if sample.block.is_some() {
            self.blocks.add(&sample, &self.window, &mut self.out);
        } else if let Some(sample) = clipped(sample, &self.window) {
            self.out.sample(&sample);
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.selected.check()?;
        self.out.drain()
    }
}
