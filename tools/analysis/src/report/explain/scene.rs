//! What was gathered, indexed. Slices and marks are known by their places in its lists.

use super::gather::{Gathered, Mark, Slice, State};
use super::{Place, Subject, overlap};
use crate::names::Names;
use crate::timeline::{Span, SpanKind, Survey, Timeline};
use crate::{Result, events};
use fxtrace_format::conventions::{
    CONTINUED_ARGUMENT, END_LOST_ARGUMENT, FOLLOWS_FROM, PARENT_ARGUMENT, TASK_ARGUMENT,
};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{EventKind, Thread};
use fxtrace_format::stacks::Stack;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value as Json};
use std::hash::Hash;
use std::ops::Range;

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
pub(in crate::report) struct Scene {
    pub(super) survey: Survey,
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
    gathered: Gathered,
}

impl Scene {
    pub fn gather(
        timeline: &mut Timeline,
        subjects: &[Subject],
        longest_by_name: Vec<u64>,
        names: Names,
    ) -> Result<Self> {
        let (mut gathered, survey) =
            timeline.replay(Gathered::new(subjects, longest_by_name), names)?;
        gathered.settle();
        let (slices, marks) =
            (std::mem::take(&mut gathered.slices), std::mem::take(&mut gathered.marks));
        let mut scene = Self { survey, slices, marks, gathered, ..Self::default() };
        let serials =
            scene.slices.iter().enumerate().map(|(index, slice)| (slice.ties.serial, index));
        let by_serial: FxHashMap<_, _> = serials.filter(|(serial, _)| *serial != 0).collect();
        scene.index_slices(&by_serial);
        scene.index_marks(&by_serial);
        Ok(scene)
    }

    pub fn caveats(&self) -> Vec<String> {
        let shortest = self.gathered.shortest_kept_ns;
        let crowded =
            "so much happened during the explained spans that their explanations leave out";
        let short = (shortest > 0).then(|| format!("{crowded} spans under {shortest} ns"));
        let late = self
            .gathered
            .is_cut_short()
            .then(|| format!("{crowded} later events, samples or thread states"));
        short.into_iter().chain(late).collect()
    }

    fn index_slices(&mut self, by_serial: &FxHashMap<u64, usize>) {
        for (index, Slice { span, ties, .. }) in self.slices.iter().enumerate() {
            let parent = by_serial.get(&ties.parent).copied();
            self.parents.push(parent);
            match (span.kind, parent) {
                (SpanKind::Async, _) => self.async_spans.push(span.id, index),
                (_, Some(parent)) => self.children.push(parent, index),
                (_, None) => self.roots.push(span.thread, index),
            }
            if span.kind != SpanKind::Async && span.id != 0 {
                self.polls.push(span.id, index);
            }
            if let Some(parent_task) = number(&ties.events, PARENT_ARGUMENT) {
                self.subtasks.push(parent_task, span.id);
            }
        }
    }

    fn index_marks(&mut self, by_serial: &FxHashMap<u64, usize>) {
        let follows_from = self.survey.names.find(FOLLOWS_FROM);
        for (index, mark) in self.marks.iter().enumerate() {
            let slice = by_serial.get(&mark.enclosing).copied();
            self.mark_slices.push(slice);
            if mark.kind == EventKind::AsyncInstant {
                self.async_instants.push(mark.id, index);
            } else if Some(mark.name) == follows_from {
                let tasks =
                    number(&mark.event, FOLLOWS_FROM).zip(number(&mark.event, TASK_ARGUMENT));
                if let Some((cause, follower)) = tasks {
                    self.subtasks.push(cause, follower);
                }
            } else if let Some(slice) = slice {
                self.marks_in.push(slice, index);
            }
            if mark.kind.is_flow() {
                self.flows.push(mark.id, index);
            }
        }
    }

    pub(super) fn span(&self, slice: usize) -> Span {
        self.slices[slice].span
    }

    pub(super) fn name(&self, slice: usize) -> String {
        self.survey.names.text(self.span(slice).name)
    }

    pub(super) fn range(&self, slice: usize) -> Range<u64> {
        self.span(slice).range()
    }

    pub(super) fn thread(&self, slice: usize) -> Thread {
        self.span(slice).thread
    }

    pub(super) fn place(&self, thread: Thread) -> Place {
        let (directory, Thread { pid, tid }) = (&self.survey.directory, thread);
        Place {
            process: directory.process_label(pid),
            pid,
            thread: directory.thread_name(thread).to_owned(),
            tid,
        }
    }

    /// A slice's arguments. A task's may be on any of its polls.
    pub(super) fn arguments(&self, slice: usize) -> Map<String, Json> {
        let span = self.span(slice);
        let polls = if span.kind == SpanKind::Async { self.polls.of(span.id) } else { &[] };
        user_arguments(polls.iter().chain([&slice]).map(|part| &self.slices[*part].ties.events[..]))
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

    /// What takes turns with a poll on its thread: the siblings of the outermost poll around it.
    pub(super) fn rivals(&self, poll: usize) -> &[usize] {
        let polls = self.ancestry(poll).filter(|slice| self.span(*slice).kind == SpanKind::Poll);
        match self.parents[polls.last().unwrap_or(poll)] {
            Some(parent) => self.children.of(parent),
            None => self.roots.of(self.thread(poll)),
        }
    }

    pub(super) fn samples_in(
        &self,
        thread: Thread,
        range: &Range<u64>,
    ) -> impl Iterator<Item = &Stack> {
        let all = self.gathered.samples.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        let [first, end] =
            [range.start, range.end].map(|bound| all.partition_point(|(time, _)| *time < bound));
        all[first..end.max(first)].iter().map(|(_, stack)| stack)
    }

    /// Divides `range` by the state that `thread` was in.
    pub(super) fn states_in(&self, thread: Thread, range: &Range<u64>) -> Vec<(Range<u64>, State)> {
        let changes = self.gathered.states.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        let (before, after) =
            changes.split_at(changes.partition_point(|(time, _)| *time <= range.start));
        let is_watched = self.gathered.first_switch.is_some_and(|first| first <= range.start);
        let mut state = match (before.last(), after.first()) {
            (Some((_, state)), _) => *state,
            // A thread that is watched and has yet to leave its CPU is running.
            (None, Some((_, State::Blocked | State::Preempted))) if is_watched => State::Running,
            (None, None) if is_watched && self.gathered.samples.contains_key(&thread.tid) => {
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
    for name in [TASK_ARGUMENT, PARENT_ARGUMENT, END_LOST_ARGUMENT, CONTINUED_ARGUMENT] {
        object.remove(name);
    }
    object
}

fn number(held: &[u64], name: &str) -> Option<u64> {
    events::held(held).find_map(|event| Tables::default().argument(event.arguments, name)?.as_u64())
}
