//! Marks the events of the selected spans.
//!
//! A span is selected if it has the fields, if it begins inside a selected span, or if its task
//! descends from a selected task. A pass that learns this too late for some event is repeated.

use super::id_set::{IdSet, PositionSet};
use super::intervals::Intervals;
use super::places::Places;
use super::task_tree::TaskTree;
use crate::error::Result;
use crate::input::Input;
use crate::names::{Name, Names};
use crate::scan::Visitor;
use fxtrace_format::async_pairs::{AsyncPairs, Pair};
use fxtrace_format::conventions::DROPPED_EVENTS;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::fields::{FieldFilter, Met};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Thread, Value};
use fxtrace_format::stacks::Kinds;
use rustc_hash::FxHashMap;

/// The `end` of a span whose end is still to come.
const OPEN: u64 = u64::MAX;

/// What is selected.
#[derive(Default)]
pub(super) struct Marks {
    pub events: PositionSet,
    pub intervals: Intervals,
    /// The first and the last time of a selected event.
    pub extent: Option<(u64, u64)>,
}

/// The begin of a span.
#[derive(Clone, Copy)]
struct Begun {
    position: u64,
    start: u64,
    /// Known from the start only for a complete event.
    end: u64,
    /// Its task, or 0.
    task: u64,
    met: Met,
    is_selected: bool,
}

#[derive(Default)]
struct Track {
    thread: Option<Thread>,
    is_wanted: bool,
    open: Vec<Begun>,
}

/// What one pass hands to the next.
#[derive(Default)]
struct Findings {
    marks: Marks,
    tasks: TaskTree,
    /// The tasks with a marked poll. Their async spans are marked on whatever thread they begin.
    polled: IdSet,
    /// The positions of the begins of spans that matched only by the fields of their ends.
    matched_by_end: IdSet,
}

struct Marker<'a> {
    filter: &'a FieldFilter,
    places: &'a Places,
    found: Findings,
    is_outdated: bool,
    names: Names,
    position: u64,
    current: Track,
    others: FxHashMap<Thread, Track>,
    /// An end is kept with its position.
    async_spans: AsyncPairs<Name, Begun, (u64, Met)>,
    /// The ids of the async spans that this pass did not mark.
    unmarked_async: IdSet,
}

/// Each thread's events in `input` must be in time order.
pub(super) fn mark(input: &mut Input, filter: &FieldFilter, places: &Places) -> Result<Marks> {
    let mut found = Findings::default();
    loop {
        found.marks.intervals = Intervals::default();
        let (names, current, others, async_spans, unmarked_async) = Default::default();
        let mut marker = Marker {
            filter,
            places,
            found,
            is_outdated: false,
            names,
            position: 0,
            current,
            others,
            async_spans,
            unmarked_async,
        };
        input.scan(&mut marker)?;
        marker.close_all();
        marker.drain()?;
        found = marker.found;
        if !(found.tasks.finish_pass() || marker.is_outdated) {
            return Ok(found.marks);
        }
    }
}

impl Marker<'_> {
    fn switch_to(&mut self, thread: Thread) {
        let next = self.others.remove(&thread).unwrap_or_else(|| Track {
            thread: Some(thread),
            is_wanted: self.places.has(thread),
            open: Vec::new(),
        });
        let previous = std::mem::replace(&mut self.current, next);
        self.others.extend(previous.thread.map(|thread| (thread, previous)));
    }

    /// The task and the parent that `event` names, or 0.
    #[inline]
    fn ids(&mut self, event: &Event, tables: &Tables) -> (u64, u64) {
        let (mut task, mut parent) = (0, 0);
        event.arguments.iter().for_each(|argument| {
            if let Value::U64(id) = argument.value {
                match self.names.of(argument.name, tables) {
                    Name::TASK_ARGUMENT => task = id,
                    Name::PARENT_ARGUMENT => parent = id,
                    _ => {}
                }
            }
        });
        (task, parent)
    }

    /// Whether a selected span that began by `time` is open. The SDK writes a task's async begin late,
    /// from inside whatever span is running then.
    fn is_inside_selected(&self, time: u64) -> bool {
        let mut selected = self.current.open.iter().rev().take_while(|span| span.is_selected);
        selected.any(|span| span.start <= time && time <= span.end)
    }

    fn mark(&mut self, position: u64, time: u64) {
        let Marks { events, extent, .. } = &mut self.found.marks;
        events.insert(position);
        *extent = Some(extent.map_or((time, time), |(from, to)| (from.min(time), to.max(time))));
    }

    #[inline]
    fn begin(&mut self, task: u64, parent: u64, met: Met, start: u64) -> Begun {
        let mut is_selected = self.filter.is_satisfied(met)
            || self.is_inside_selected(start)
            || self.found.matched_by_end.contains(self.position);
        match (task, is_selected) {
            (0, _) => {}
            (_, true) => self.found.tasks.select(task),
            (_, false) => is_selected = self.found.tasks.decide(task, parent),
        }
        Begun { position: self.position, start, end: OPEN, task, met, is_selected }
    }

    /// Takes the conditions that the end of `span` has `met`.
    fn complete(&mut self, span: &mut Begun, met: Met) {
        span.met |= met;
        if !span.is_selected && self.filter.is_satisfied(span.met) {
            self.is_outdated |= self.found.matched_by_end.insert(span.position);
            if span.task != 0 {
                self.found.tasks.select(span.task);
            }
        }
    }

    fn open_span(&mut self, event: &Event, tables: &Tables, met: Met, time: u64, end: u64) {
        let (task, parent) = self.ids(event, tables);
        let span = Begun { end, ..self.begin(task, parent, met, time) };
        if span.is_selected && self.current.is_wanted {
            self.mark(span.position, time);
            if task != 0 {
                self.is_outdated |=
                    self.found.polled.insert(task) && self.unmarked_async.contains(task);
            }
        }
        self.current.open.push(span);
    }

    /// Closes the innermost span, whose end is at `position`.
    fn close(&mut self, position: Option<u64>, end: u64, met: Met) {
        let Some(mut span) = self.current.open.pop() else { return };
        self.complete(&mut span, met);
        if !span.is_selected || !self.current.is_wanted {
            return;
        }
        self.mark(position.unwrap_or(span.position), end);
        let is_outermost = self.current.open.last().is_none_or(|outer| !outer.is_selected);
        if let Some(thread) =
            self.current.thread.filter(|_| is_outermost && !self.filter.is_empty())
        {
            self.found.marks.intervals.add(thread.tid, span.start, end);
        }
    }

    /// Closes the complete events that end by `time`.
    fn advance(&mut self, time: u64) {
        while let Some(end) = self.current.open.last().map(|it| it.end).filter(|end| *end <= time) {
            self.close(None, end, Met::default());
        }
    }

    fn close_all(&mut self) {
        self.advance(OPEN);
        for track in std::mem::take(&mut self.others).into_values() {
            self.current = track;
            self.advance(OPEN);
        }
        if self.async_spans.open().any(|span| self.found.marks.events.contains(span.position)) {
            self.found.marks.extent.iter_mut().for_each(|(_, to)| *to = OPEN);
        }
    }

    fn begin_async(&mut self, event: &Event, tables: &Tables, met: Met, time: u64) {
        let (id, (_, parent)) = (event.detail, self.ids(event, tables));
        // A program may use an id of its own again, so only a task's id says what is selected.
        let was_selected = self.found.tasks.contains(id);
        let mut span = self.begin(if was_selected { 0 } else { id }, parent, met, time);
        span.is_selected |= parent != 0 && self.found.tasks.contains(parent);
        if (span.is_selected && self.current.is_wanted) || self.found.polled.contains(id) {
            self.mark(span.position, time);
        } else {
            self.unmarked_async.insert(id);
        }
        let name = self.names.of(event.name, tables);
        let pair = self.async_spans.begin(id, name, time, span);
        self.end_async(pair);
    }

    fn end_async(&mut self, pair: Option<Pair<Begun, (u64, Met)>>) {
        let Some(Pair { mut begin, end: (position, met), end_ns, .. }) = pair else { return };
        self.complete(&mut begin, met);
        if self.found.marks.events.contains(begin.position) {
            self.mark(position, end_ns);
        }
    }

    /// An instant, a counter or a flow event.
    fn moment(&mut self, event: &Event, tables: &Tables, met: Met, time: u64, thread: Thread) {
        if is_notes_track(thread) || tables.bytes(event.name) == DROPPED_EVENTS.as_bytes() {
            if self.places.has_pid(thread.pid) {
                self.found.marks.events.insert(self.position);
            }
            return;
        }
        let (task, parent) = self.ids(event, tables);
        let own = if event.kind == EventKind::AsyncInstant { event.detail } else { task };
        let is_selected = self.filter.is_satisfied(met)
            || self.is_inside_selected(time)
            || [own, parent].into_iter().any(|id| id != 0 && self.found.tasks.decide(id, 0));
        if is_selected && self.current.is_wanted {
            self.mark(self.position, time);
        }
    }
}

impl Visitor for Marker<'_> {
    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        if self.current.thread != Some(thread) {
            self.switch_to(thread);
        }
        let met = self.filter.met(event.arguments, |string| tables.bytes(string));
        match event.kind {
            EventKind::Begin => {
                self.advance(time.min(OPEN - 1));
                self.open_span(event, tables, met, time, OPEN);
            }
            EventKind::Complete => {
                self.advance(time.min(OPEN - 1));
                self.open_span(event, tables, met, time, tables.nanos(event.detail).min(OPEN - 1));
            }
            EventKind::End => {
                self.advance(OPEN - 1);
                self.close(Some(self.position), time, met);
            }
            EventKind::AsyncBegin => self.begin_async(event, tables, met, time),
            EventKind::AsyncEnd => {
                let name = self.names.of(event.name, tables);
                let pair = self.async_spans.end(event.detail, name, time, (self.position, met));
                self.end_async(pair);
            }
            _ => self.moment(event, tables, met, time, thread),
        }
        self.position += 1;
    }

    fn drain(&mut self) -> Result<()> {
        self.found.marks.intervals.check()
    }
}
