//! An excerpt with its parts linked: parents, children, polls and flows.
//!
//! A *slice* is a span that the excerpt kept, and a *mark* is an instant or a flow event. Both are
//! referred to by their positions in the index's lists.

use super::entries::{CpuSample, KeptWait, Mark, Slice, State};
use super::excerpt::Excerpt;
use super::subject::Subject;
use super::wakeups::{TaskEvent, Wakeups, within};
use crate::error::Result;
use crate::events;
use crate::names::{Name, Names};
use crate::processes::Place;
use crate::ranges::{length, overlap};
use crate::timeline::{Outline, Span, SpanKind, Timeline};
use fxtrace_format::conventions::wakeups::{
    AGE_ARGUMENT, REQUEST_SPAN, TRACE_ID_ARGUMENT, TRACEPARENT_ARGUMENT, WATCH_SPAN, trace_id_in,
};
use fxtrace_format::conventions::{
    CONTINUED_ARGUMENT, END_LOST_ARGUMENT, FIRST_MADE_UP_TID, FOLLOWS_FROM, PARENT_ARGUMENT,
    TASK_ARGUMENT, UNFINISHED_ARGUMENT,
};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{EventKind, Thread};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value as Json};
use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;

/// Lists in time order.
pub(super) struct Lists<K, V = usize>(FxHashMap<K, Vec<V>>);

impl<K, V> Default for Lists<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V> Lists<K, V> {
    fn push(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().push(value);
    }

    pub fn of(&self, key: K) -> &[V] {
        self.0.get(&key).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub struct SpanIndex {
    pub(super) outline: Outline,
    pub(super) slices: Vec<Slice>,
    pub(super) marks: Vec<Mark>,
    pub(super) parents: Vec<Option<usize>>,
    pub(super) children: Lists<usize>,
    /// Each thread's outermost slices.
    pub(super) roots: Lists<Thread>,
    /// By task id.
    pub(super) polls: Lists<u64>,
    pub(super) async_spans: Lists<u64>,
    pub(super) subtasks: Lists<u64, u64>,
    /// The slice around each mark.
    pub(super) mark_slices: Vec<Option<usize>>,
    pub(super) marks_in: Lists<usize>,
    /// By flow id.
    pub(super) flows: Lists<u64>,
    /// By async id.
    pub(super) async_instants: Lists<u64>,
    /// What [`super::requests::label`] has worked out, by slice.
    pub(super) labels: RefCell<FxHashMap<usize, Rc<str>>>,
    /// The names of the tasks of `watch` and of the tower layer.
    watcher_names: [Option<Name>; 2],
    /// By pid: the threads that polled a watcher.
    workers: Lists<u64, Thread>,
    /// A number for the trace id of each slice that has one, and the slices of each number.
    trace_ids: FxHashMap<usize, usize>,
    traced: Lists<usize>,
    excerpt: Excerpt,
}

impl SpanIndex {
    pub fn read(
        timeline: &mut Timeline,
        subjects: &[Subject],
        longest_by_name: Vec<u64>,
        has_tasks_waking: bool,
        names: Names,
    ) -> Result<Self> {
        let (mut excerpt, outline) =
            timeline.replay(Excerpt::new(subjects, longest_by_name, has_tasks_waking), names)?;
        excerpt.sort();
        let (slices, marks) =
            (std::mem::take(&mut excerpt.slices), std::mem::take(&mut excerpt.marks));
        let mut index = Self { outline, slices, marks, excerpt, ..Self::default() };
        let serials = index.slices.iter().enumerate().map(|(at, slice)| (slice.details.serial, at));
        let by_serial: FxHashMap<_, _> = serials.filter(|(serial, _)| *serial != 0).collect();
        index.index_slices(&by_serial);
        index.index_marks(&by_serial);
        index.index_wakeups(&by_serial);
        index.index_trace_ids();
        Ok(index)
    }

    pub fn caveats(&self) -> Vec<String> {
        let shortest = self.excerpt.shortest_kept_ns;
        let crowded =
            "so much happened during the explained spans that their explanations leave out";
        let short = (shortest > 0).then(|| format!("{crowded} spans under {shortest} ns"));
        let late = self
            .excerpt
            .is_cut_short()
            .then(|| format!("{crowded} later events, wake-ups, samples, thread states or waits"));
        short.into_iter().chain(late).collect()
    }

    fn index_slices(&mut self, by_serial: &FxHashMap<u64, usize>) {
        for (at, Slice { span, details, .. }) in self.slices.iter().enumerate() {
            let parent = by_serial.get(&details.parent).copied();
            self.parents.push(parent);
            match (span.kind, parent) {
                (SpanKind::Async, _) => self.async_spans.push(span.id, at),
                (_, Some(parent)) => self.children.push(parent, at),
                (_, None) => self.roots.push(span.thread, at),
            }
            if span.kind != SpanKind::Async && span.id != 0 {
                self.polls.push(span.id, at);
            }
            if let Some(parent_task) = number(&details.events, PARENT_ARGUMENT) {
                self.subtasks.push(parent_task, span.id);
            }
        }
    }

    fn index_marks(&mut self, by_serial: &FxHashMap<u64, usize>) {
        let follows_from = self.outline.names.find(FOLLOWS_FROM);
        for (at, mark) in self.marks.iter().enumerate() {
            let slice = by_serial.get(&mark.enclosing).copied();
            self.mark_slices.push(slice);
            if mark.kind == EventKind::AsyncInstant {
                self.async_instants.push(mark.id, at);
            } else if Some(mark.name) == follows_from {
                let tasks =
                    number(&mark.event, FOLLOWS_FROM).zip(number(&mark.event, TASK_ARGUMENT));
                if let Some((cause, follower)) = tasks {
                    self.subtasks.push(cause, follower);
                }
            } else if let Some(slice) = slice {
                self.marks_in.push(slice, at);
            }
            if mark.kind.is_flow() {
                self.flows.push(mark.id, at);
            }
        }
    }

    fn index_wakeups(&mut self, by_serial: &FxHashMap<u64, usize>) {
        let is_poll = |slice: usize| self.slices[slice].span.id != 0;
        self.excerpt.wakeups.link(|serial| by_serial.get(&serial).copied(), is_poll);
        self.watcher_names = [WATCH_SPAN, REQUEST_SPAN].map(|name| self.outline.names.find(name));
        for at in 0..self.slices.len() {
            let Span { thread, kind, .. } = self.span(at);
            if kind != SpanKind::Async
                && self.is_watcher(at)
                && !self.workers(thread.pid).contains(&thread)
            {
                self.workers.push(thread.pid, thread);
            }
        }
    }

    fn index_trace_ids(&mut self) {
        let (mut numbers, tables) = (FxHashMap::<Vec<u8>, usize>::default(), Tables::default());
        for (at, slice) in self.slices.iter().enumerate() {
            let text = events::held(&slice.details.events).find_map(|event| {
                let mut keys = [TRACE_ID_ARGUMENT, TRACEPARENT_ARGUMENT].into_iter();
                keys.find_map(|key| tables.text_argument(event.arguments, key))
            });
            let Some(id) = text.as_ref().and_then(|text| trace_id_in(text.as_bytes())) else {
                continue;
            };
            let (count, whole) = (numbers.len(), self.life(at).unwrap_or(at));
            let number = *numbers.entry(id.to_ascii_lowercase()).or_insert(count);
            if self.trace_ids.insert(whole, number).is_none() {
                self.traced.push(number, whole);
            }
        }
    }

    pub(super) fn wakeups(&self) -> &Wakeups {
        &self.excerpt.wakeups
    }

    /// The time around `time` of which the index has everything.
    pub(super) fn known_around(&self, time: u64) -> Range<u64> {
        self.excerpt.window_at(time)
    }

    /// The async span of the task that `slice` belongs to.
    pub(super) fn life(&self, slice: usize) -> Option<usize> {
        match self.span(slice).kind {
            SpanKind::Thread => None,
            SpanKind::Poll => self.async_spans.of(self.span(slice).id).first().copied(),
            SpanKind::Async => Some(slice),
        }
    }

    pub(super) fn previous_poll(&self, poll: usize) -> Option<usize> {
        let polls = self.polls.of(self.span(poll).id);
        polls[..polls.partition_point(|earlier| *earlier < poll)].last().copied()
    }

    /// Whether the slice's task records its wake-ups.
    pub(super) fn is_watcher(&self, slice: usize) -> bool {
        self.span(slice).id != 0
            && (self.is_own_watcher(slice) || self.wakeups().knows(self.span(slice).id))
    }

    /// Whether the slice is one of `watch` or the tower layer, whose name says nothing of the program.
    pub(super) fn is_own_watcher(&self, slice: usize) -> bool {
        self.watcher_names.contains(&Some(self.span(slice).name))
    }

    pub(super) fn workers(&self, pid: u64) -> &[Thread] {
        self.workers.of(pid)
    }

    pub(super) fn trace_id(&self, slice: usize) -> Option<usize> {
        self.trace_ids.get(&self.life(slice).unwrap_or(slice)).copied()
    }

    pub(super) fn traced(&self, trace_id: usize) -> &[usize] {
        self.traced.of(trace_id)
    }

    /// The last poll that the thread of `wake` made before it, if its task ended then.
    pub(super) fn last_ended_before(&self, wake: &TaskEvent) -> Option<usize> {
        let siblings = wake.slice.map_or(self.roots.of(wake.thread), |it| self.children.of(it));
        let last = *within(siblings, &(0..wake.time), |slice| self.range(*slice).start).last()?;
        (self.range(self.life(last).unwrap_or(last)).end <= wake.time).then_some(last)
    }

    /// For how long the thread of `wake` may have run between the end of the task of `poll` and `wake`.
    pub(super) fn ran_between(&self, poll: usize, wake: &TaskEvent) -> u64 {
        let ended = self.range(self.life(poll).unwrap_or(poll)).end;
        let states = self.states_in(wake.thread, &(ended..wake.time)).into_iter();
        states.filter(|(_, state)| *state != State::Preempted).map(|(part, _)| length(&part)).sum()
    }

    /// How long the task had existed when a recording first saw it.
    pub(super) fn earlier_ns(&self, slice: usize) -> Option<u64> {
        number(&self.slices[slice].details.events, AGE_ARGUMENT)
    }

    /// The slice of `subject`. For a poll, that is the async span of its task.
    pub(super) fn find(&self, subject: &Subject) -> Option<usize> {
        let (name, pid, start) = match subject {
            Subject::Span(span) => (span.name, span.thread.pid, span.start),
            Subject::Begun { name, pid, start, .. } => (*name, *pid, *start),
            Subject::Moment { .. } => return None,
        };
        let first = self.slices.partition_point(|slice| slice.span.start < start);
        let together = (first..self.slices.len()).map(|at| (at, self.span(at)));
        let (at, found) =
            together.take_while(|(_, found)| found.start == start).find(|(_, found)| {
                let key = |span: &Span| (span.kind, span.end, span.thread, span.id);
                let differs = matches!(subject, Subject::Span(span) if key(span) != key(found));
                (found.name, found.thread.pid) == (name, pid) && !differs
            })?;
        match found.kind {
            SpanKind::Poll => self.async_spans.of(found.id).first().copied(),
            _ => Some(at),
        }
    }

    pub(super) fn span(&self, slice: usize) -> Span {
        self.slices[slice].span
    }

    pub(super) fn name(&self, slice: usize) -> String {
        self.outline.names.text(self.span(slice).label)
    }

    pub(super) fn range(&self, slice: usize) -> Range<u64> {
        self.span(slice).range()
    }

    pub(super) fn thread(&self, slice: usize) -> Thread {
        self.span(slice).thread
    }

    pub(super) fn place(&self, thread: Thread) -> Place {
        self.outline.process_table.place(thread)
    }

    /// A slice's arguments. A task's may be on any of its polls.
    pub(super) fn arguments(&self, slice: usize) -> Map<String, Json> {
        let span = self.span(slice);
        let polls = if span.kind == SpanKind::Async { self.polls.of(span.id) } else { &[] };
        user_arguments(
            polls.iter().chain([&slice]).map(|part| &self.slices[*part].details.events[..]),
        )
    }

    /// `slice`, and then each slice around it.
    pub(super) fn ancestry(&self, slice: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(slice), |inner| self.parents[*inner])
    }

    /// The members of a list of siblings that touch `range`.
    pub(super) fn touching<'a>(&self, siblings: &'a [usize], range: &Range<u64>) -> &'a [usize] {
        let begun =
            &siblings[..siblings.partition_point(|slice| self.range(*slice).start <= range.end)];
        &begun[begun.partition_point(|slice| self.range(*slice).end < range.start)..]
    }

    /// The slices that take turns with `poll` on its thread: the siblings of its outermost poll.
    pub(super) fn competitors(&self, poll: usize) -> &[usize] {
        let polls = self.ancestry(poll).filter(|slice| self.span(*slice).kind == SpanKind::Poll);
        match self.parents[polls.last().unwrap_or(poll)] {
            Some(parent) => self.children.of(parent),
            None => self.roots.of(self.thread(poll)),
        }
    }

    pub(super) fn samples_in(&self, thread: Thread, range: &Range<u64>) -> &[CpuSample] {
        let all = self.excerpt.samples.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        within(all, range, |sample| sample.time)
    }

    /// The waits of `thread` that touch `range`.
    pub(super) fn waits_in(&self, thread: Thread, range: &Range<u64>) -> &[KeptWait] {
        let all = self.excerpt.waits.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        let begun = &all[..all.partition_point(|kept| kept.range.start <= range.end)];
        &begun[begun.partition_point(|kept| kept.range.end < range.start)..]
    }

    /// The tid of the thread that ended a wait, if the scheduler said.
    pub(super) fn waker_of(&self, kept: &KeptWait) -> Option<u64> {
        let all = self.excerpt.wakers.get(&kept.thread.tid)?;
        let (time, waker) =
            all[..all.partition_point(|(time, _)| *time <= kept.range.end)].last()?;
        (*time > kept.range.start).then_some(*waker)
    }

    pub(super) fn threads_of(&self, pid: u64) -> impl Iterator<Item = Thread> {
        let threads = self.outline.process_table.threads.keys().copied();
        threads.filter(move |thread| thread.pid == pid && thread.tid < FIRST_MADE_UP_TID)
    }

    /// Whether the trace has a sign of `thread` from before the middle of `range`.
    pub(super) fn is_alive_in(&self, thread: Thread, range: &Range<u64>) -> bool {
        let first_half = range.start..range.start + length(range) / 2;
        self.states_in(thread, &first_half).iter().any(|(_, state)| *state != State::Unknown)
            || !self.touching(self.roots.of(thread), &first_half).is_empty()
    }

    /// Divides `range` by the state that `thread` was in.
    pub(super) fn states_in(&self, thread: Thread, range: &Range<u64>) -> Vec<(Range<u64>, State)> {
        let changes = self.excerpt.states.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        let (before, after) =
            changes.split_at(changes.partition_point(|(time, _)| *time <= range.start));
        let is_watched = self.excerpt.first_switch.is_some_and(|first| first <= range.start);
        let mut state = match (before.last(), after.first()) {
            (Some((_, state)), _) => *state,
            // While switches are recorded, a thread that has yet to leave its CPU is running.
            (None, Some((_, State::Blocked | State::Preempted))) if is_watched => State::Running,
            (None, None) if is_watched && self.excerpt.samples.contains_key(&thread.tid) => {
                State::Running
            }
            _ => State::Unknown,
        };
        let (mut parts, mut since) = (Vec::new(), range.start);
        for (time, next) in after.iter().take_while(|(time, _)| *time < range.end) {
            parts.push((since..*time, std::mem::replace(&mut state, *next)));
            since = *time;
        }
        parts.push((overlap(&(since..range.end), range), state));
        parts
    }
}

/// The arguments of held events, without those that tracing itself adds.
pub(super) fn user_arguments<'a>(held: impl IntoIterator<Item = &'a [u64]>) -> Map<String, Json> {
    let mut object = events::held_arguments(held);
    for name in [
        TASK_ARGUMENT,
        PARENT_ARGUMENT,
        AGE_ARGUMENT,
        END_LOST_ARGUMENT,
        UNFINISHED_ARGUMENT,
        CONTINUED_ARGUMENT,
    ] {
        object.remove(name);
    }
    object
}

fn number(held: &[u64], name: &str) -> Option<u64> {
    events::held(held).find_map(|event| Tables::default().argument(event.arguments, name)?.as_u64())
}
