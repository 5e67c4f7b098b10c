//! One pass: pairs each end with its begin.

use super::analysis::{Analysis, ResolvedEvent};
use super::outline::Outline;
use super::span::{Ending, Span, SpanKind, Traits};
use super::tasks::Tasks;
use crate::error::Result;
use crate::events;
use crate::names::{Name, Names};
use crate::scan::Visitor;
use crate::selecting::Selected;
use crate::stacks::end_of;
use fxtrace_format::async_pairs::{AsyncPairs, Half, Pair};
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::conventions::{Missing, STILL_OPEN};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Event, EventKind, KernelObject, Record, Thread};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};
use rustc_hash::{FxHashMap, FxHashSet};

/// The `end` of an open span whose end is still to come.
const OPEN: u64 = u64::MAX;

/// What a pass got wrong, and the next pass must know from its start.
pub(super) struct Corrections {
    pub out_of_order: bool,
    /// Tasks whose async span came after their first poll had been counted as a span of its own.
    pub late_tasks: FxHashSet<u64>,
}

/// One thread's open spans. A complete event stays here until time has passed its end.
struct Track<X> {
    thread: Thread,
    open: Vec<(Span, X)>,
    last_time: u64,
}

/// What is kept of an async span's end that comes before its begin in the file.
struct EarlyEnd {
    traits: Traits,
    /// The event, if it has arguments, as [`events::hold`] writes it.
    event: Vec<u64>,
}

pub(super) struct Pass<'a, A: Analysis> {
    analysis: A,
    outline: Outline,
    out_of_order: bool,
    /// The track of the last event, since events come in runs from one thread.
    current: Track<A::Extra>,
    others: FxHashMap<Thread, Track<A::Extra>>,
    async_spans: AsyncPairs<Name, (Span, A::Extra), EarlyEnd>,
    tasks: Tasks<'a, A::Extra>,
    /// By pid: the time of a [`STILL_OPEN`] note, which a snapshot writes.
    still_open: FxHashMap<u64, u64>,
    selected: Option<&'a mut Selected>,
}

impl<'a, A: Analysis> Pass<'a, A> {
    pub fn new(
        analysis: A,
        names: Names,
        late_tasks: &'a FxHashSet<u64>,
        selected: Option<&'a mut Selected>,
    ) -> Self {
        let no_thread = Thread { pid: u64::MAX, tid: u64::MAX };
        Self {
            analysis,
            outline: Outline {
                names,
                time: std::ops::Range { start: u64::MAX, end: 0 },
                ..Outline::default()
            },
            out_of_order: false,
            current: Track { thread: no_thread, open: Vec::new(), last_time: 0 },
            others: FxHashMap::default(),
            async_spans: AsyncPairs::default(),
            tasks: Tasks::new(late_tasks),
            still_open: FxHashMap::default(),
            selected,
        }
    }

    pub fn finish(mut self) -> (A, Outline, Corrections) {
        let end = self.outline.time.end;
        self.outline.is_empty = self.outline.time.start > end;
        self.outline.time.start = self.outline.time.start.min(end);
        // A merged trace goes on after the snapshot of a process, whose open spans must not grow with it.
        let mut snapshots = std::mem::take(&mut self.still_open);
        for track in self.others.values().chain([&self.current]) {
            snapshots.entry(track.thread.pid).and_modify(|time| *time = track.last_time.max(*time));
        }
        let open_until = |pid| snapshots.get(&pid).copied().unwrap_or(end);
        self.close_all(open_until(self.current.thread.pid));
        for track in std::mem::take(&mut self.others).into_values() {
            self.current = track;
            self.close_all(open_until(self.current.thread.pid));
        }
        self.out_of_order |= self.async_spans.needs_time_order();
        for (_, half) in self.async_spans.into_unpaired() {
            match half {
                Half::Begin(_, (span, extra)) => {
                    let end = open_until(span.thread.pid).max(span.start);
                    let span = Span { end, ending: Ending::Open, ..span };
                    self.analysis.span(&span, extra, &self.outline.names);
                }
                Half::End(time, _) => {
                    self.outline.ends_without_begin += 1;
                    self.outline.first_lone_end =
                        self.outline.first_lone_end.into_iter().chain([time]).min();
                }
            }
        }
        let late_tasks = self.tasks.finish(&mut emitter(&mut self.analysis, &self.outline.names));
        (self.analysis, self.outline, Corrections { out_of_order: self.out_of_order, late_tasks })
    }

    #[inline(always)]
    fn cover(&mut self, time: u64) {
        let covered = &mut self.outline.time;
        *covered = covered.start.min(time)..covered.end.max(time);
    }

    #[inline(never)]
    fn switch_to(&mut self, thread: Thread) {
        let next = self.others.remove(&thread).unwrap_or_else(|| {
            self.outline.process_table.add(thread);
            self.outline.threads_with_events.insert(thread);
            Track { thread, open: Vec::new(), last_time: 0 }
        });
        let previous = std::mem::replace(&mut self.current, next);
        self.others.insert(previous.thread, previous);
    }

    #[cold]
    fn note(&mut self, event: &Event, tables: &Tables, time: u64) {
        self.current.last_time = self.current.last_time.max(time);
        if tables.bytes(event.name) == STILL_OPEN.as_bytes() {
            self.still_open.insert(self.current.thread.pid, time);
        }
        if let Some(missing) = Missing::from_event(event, tables) {
            self.outline.add_missing(missing);
        }
    }

    /// Moves the current thread on to a slice event at `time`.
    #[inline(always)]
    fn advance(&mut self, time: u64) {
        self.out_of_order |= time < self.current.last_time;
        self.current.last_time = time;
        while self.current.open.last().is_some_and(|(span, _)| span.end <= time) {
            self.close_complete();
        }
    }

    #[inline(always)]
    fn open_span(&mut self, event: &Event, tables: &Tables, time: u64, end: u64) {
        let (names, thread) = (&mut self.outline.names, self.current.thread);
        let name = names.of(event.name, tables);
        let Traits { task: id, ending, label } = Traits::of(event, tables, names);
        let parent = self.current.open.last().map(|(_, extra)| extra);
        let extra =
            self.analysis.begin(ResolvedEvent { event, tables, names, time, thread }, name, parent);
        let span = Span {
            name,
            label: label.unwrap_or(name),
            kind: SpanKind::Thread,
            ending,
            thread,
            start: time,
            end,
            children_ns: 0,
            id,
        };
        self.current.open.push((span, extra));
        self.outline.has_thread_spans = true;
    }

    #[inline(always)]
    fn end_span(&mut self, event: &Event, tables: &Tables, time: u64) {
        while self.current.open.last().is_some_and(|(span, _)| span.end != OPEN) {
            self.close_complete();
        }
        let Some((span, extra)) = self.current.open.last_mut() else {
            self.outline.ends_without_begin += 1;
            return;
        };
        span.end = time;
        if !event.arguments.is_empty() {
            let Traits { task, ending, label } = Traits::of(event, tables, &mut self.outline.names);
            (span.id, span.ending) = (if task == 0 { span.id } else { task }, ending);
            span.label = label.unwrap_or(span.label);
            self.analysis.end(extra, event, tables);
        }
        self.close_innermost();
    }

    #[inline(never)]
    fn complete_span(&mut self, event: &Event, tables: &Tables, time: u64) {
        let end = tables.nanos(event.detail).min(OPEN - 1);
        // Perfetto drops these too.
        if end < time {
            return;
        }
        self.cover(end);
        self.advance(time);
        let follows_its_child = |(inner, _): &(Span, _)| inner.start == time && inner.end < end;
        self.out_of_order |= self.current.open.last().is_some_and(follows_its_child);
        self.open_span(event, tables, time, end);
    }

    /// Out of line, since our own traces have no complete events.
    #[inline(never)]
    fn close_complete(&mut self) {
        self.close_innermost();
    }

    fn close_all(&mut self, end: u64) {
        while let Some((span, _)) = self.current.open.last_mut() {
            if span.end == OPEN {
                (span.end, span.ending) = (end, Ending::Open);
            }
            self.close_innermost();
        }
    }

    #[inline(always)]
    fn close_innermost(&mut self) {
        let Some(((span, extra), outer)) = self.current.open.split_last_mut() else { return };
        if let Some((parent, _)) = outer.last_mut() {
            parent.children_ns = parent.children_ns.saturating_add(span.duration());
        }
        let (extra, depth, names) = (std::mem::take(extra), outer.len(), &self.outline.names);
        if span.id == 0 {
            self.analysis.span(span, extra, names);
        } else if self.async_spans.is_open(span.id, span.name) {
            span.kind = SpanKind::Poll;
            self.analysis.span(span, extra, names);
        } else {
            self.tasks.poll(span, extra, &mut emitter(&mut self.analysis, names));
        }
        self.current.open.truncate(depth);
    }

    #[inline(never)]
    fn begin_async(&mut self, event: &Event, tables: &Tables, time: u64) {
        let (names, thread, id) = (&mut self.outline.names, self.current.thread, event.detail);
        let name = names.of(event.name, tables);
        let extra =
            self.analysis.begin(ResolvedEvent { event, tables, names, time, thread }, name, None);
        let (kind, ending) = (SpanKind::Async, Ending::Seen);
        let label = Traits::of(event, tables, names).label.unwrap_or(name);
        let span =
            Span { name, label, kind, ending, thread, start: time, end: OPEN, children_ns: 0, id };
        self.tasks.began(id, time, &mut emitter(&mut self.analysis, names));
        if let Some(pair) = self.async_spans.begin(id, name, time, (span, extra)) {
            let Pair { begin: (span, mut extra), end, end_ns, .. } = pair;
            if let Some(end_event) = events::held(&end.event).next() {
                self.analysis.end(&mut extra, &end_event, &Tables::default());
            }
            self.analysis.span(&ended(span, end_ns, end.traits), extra, names);
        }
    }

    #[inline(never)]
    fn end_async(&mut self, event: &Event, tables: &Tables, time: u64) {
        let names = &mut self.outline.names;
        let (id, name) = (event.detail, names.of(event.name, tables));
        let traits = Traits::of(event, tables, names);
        let mut end = EarlyEnd { traits, event: Vec::new() };
        if !event.arguments.is_empty() && !self.async_spans.is_open(id, name) {
            events::hold(event, tables, &mut end.event);
        }
        if let Some(Pair { begin: (span, mut extra), .. }) =
            self.async_spans.end(id, name, time, end)
        {
            if !event.arguments.is_empty() {
                self.analysis.end(&mut extra, event, tables);
            }
            self.analysis.span(&ended(span, time, traits), extra, names);
            self.tasks.claim(id, &mut emitter(&mut self.analysis, names));
        }
    }
}

#[inline(always)]
fn ended(span: Span, end: u64, traits: Traits) -> Span {
    Span { end, ending: traits.ending, label: traits.label.unwrap_or(span.label), ..span }
}

fn emitter<A: Analysis>(analysis: &mut A, names: &Names) -> impl FnMut(&Span, A::Extra) {
    |span, extra| analysis.span(span, extra, names)
}

impl<A: Analysis> Visitor for Pass<'_, A> {
    fn kinds(&self) -> Kinds {
        // Every command must see the same first and last timestamps.
        Kinds::ALL
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, tables: &Tables) {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        self.cover(time);
        if self.selected.as_mut().is_some_and(|selected| !selected.takes_event(event, tables)) {
            return;
        }
        if thread != self.current.thread {
            self.switch_to(thread);
        }
        match event.kind {
            EventKind::Begin => {
                self.advance(time);
                self.open_span(event, tables, time, OPEN);
            }
            EventKind::End => {
                self.advance(time);
                self.end_span(event, tables, time);
            }
            EventKind::Complete => self.complete_span(event, tables, time),
            EventKind::AsyncBegin => self.begin_async(event, tables, time),
            EventKind::AsyncEnd => self.end_async(event, tables, time),
            _ => {
                if is_notes_track(thread) {
                    self.note(event, tables, time);
                }
                let enclosing = self.current.open.iter().rev().find(|(span, _)| span.end >= time);
                let resolved =
                    ResolvedEvent { event, tables, names: &mut self.outline.names, time, thread };
                self.analysis.moment(resolved, enclosing.map(|(_, extra)| extra));
            }
        }
    }

    fn record(&mut self, entry: &Entry) {
        if let Record::Scheduling(record) = &entry.record {
            let event = ScheduleEvent::new(record, entry.tables);
            self.cover(event.time_ns);
            let event = match &self.selected {
                // A thread's states cannot be divided among the spans that it ran.
                Some(selected) if selected.has_fields() => None,
                Some(selected) => event.map_tids(|tid| selected.has_tid(tid).then_some(tid)),
                None => Some(event),
            };
            event.into_iter().for_each(|event| self.analysis.schedule(event));
        }
        self.outline.process_table.learn(entry);
        if let Record::KernelObject(KernelObject { kind: KernelObject::PROCESS, koid, .. }) =
            entry.record
        {
            self.analysis.process(koid, self.outline.process_table.process_name(koid));
        }
    }

    fn sample(&mut self, sample: Sample) {
        self.cover(sample.time_ns);
        self.cover(end_of(&sample));
        self.outline.process_table.add(sample.thread());
        if self.selected.as_mut().is_some_and(|selected| !selected.takes_sample(&sample)) {
            return;
        }
        self.outline.count(&sample);
        if self.analysis.kinds().contains(sample.kind) {
            self.analysis.sample(sample);
        }
    }

    #[inline(always)]
    fn drain(&mut self) -> Result<()> {
        self.analysis.drain()
    }
}
