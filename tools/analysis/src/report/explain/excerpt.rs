//! The pass that keeps everything within a few windows of time.

use super::entries::{
    CpuSample, KeptWait, Mark, Slice, SpanDetails, State, join_pieces, sort_states,
};
use super::subject::Subject;
use super::wakeups::{LATE_NOTE_NS, TaskEvent, Wakeups};
use crate::events;
use crate::names::{Name, Names};
use crate::stacks::{StackCache, end_of};
use crate::timeline::{Analysis, ResolvedEvent, Span, SpanKind};
use crate::waits::WaitSite;
use fxtrace_format::conventions::TASK_ARGUMENT;
use fxtrace_format::conventions::wakeups::{WAITED, WAITING, WAITING_TASKS, WAKE};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Kind, Kinds, Sample};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::Cell;
use std::ops::Range;

/// Past this, the shortest spans are left out.
const MAX_SLICE_BYTES: usize = 32 << 20;
/// The limit for each other list: instants and flow events, samples, thread states and waits. Past
/// it, later entries are left out.
const MAX_OTHER_BYTES: usize = 16 << 20;
/// This many polls of the tasks in question stay, however short they are, and as many for triggers.
const MAX_PINNED_POLLS: usize = 20_000;

/// Holds one list to [`MAX_OTHER_BYTES`].
#[derive(Default)]
struct ByteBudget {
    wanted_bytes: usize,
}

impl ByteBudget {
    fn take(&mut self, bytes: usize) -> bool {
        self.wanted_bytes += bytes;
        !self.has_run_out()
    }

    fn has_run_out(&self) -> bool {
        self.wanted_bytes > MAX_OTHER_BYTES
    }
}

#[derive(Default)]
pub(super) struct Excerpt {
    /// In time order, and not overlapping.
    windows: Vec<Range<u64>>,
    /// The time between two windows that was last asked about. The next question mostly falls there too.
    last_gap: Cell<(u64, u64)>,
    longest_by_name: Vec<u64>,
    subjects: FxHashSet<(Name, u64)>,
    subject_tasks: FxHashSet<u64>,
    /// The times in which triggers' spans may be open. Their tasks are not known until the pass is over.
    triggered: Vec<Range<u64>>,
    pinned_for_triggers: usize,
    begins: u64,
    pinned_polls: usize,
    slice_bytes: usize,
    mark_budget: ByteBudget,
    sample_budget: ByteBudget,
    state_budget: ByteBudget,
    wait_budget: ByteBudget,
    wakeup_budget: ByteBudget,
    sites: StackCache<WaitSite>,
    /// Each thread's last change of state before each window.
    states_before: FxHashMap<(u64, usize), (u64, State)>,

    pub slices: Vec<Slice>,
    pub shortest_kept_ns: u64,
    pub marks: Vec<Mark>,
    /// By tid.
    pub samples: FxHashMap<u64, Vec<CpuSample>>,
    pub states: FxHashMap<u64, Vec<(u64, State)>>,
    pub waits: FxHashMap<u64, Vec<KeptWait>>,
    /// The time and the waker of each wake-up.
    pub wakers: FxHashMap<u64, Vec<(u64, u64)>>,
    pub wakeups: Wakeups,
    pub first_switch: Option<u64>,
}

impl Excerpt {
    pub fn new(subjects: &[Subject], longest_by_name: Vec<u64>, has_tasks_waking: bool) -> Self {
        let mut excerpt = Self { longest_by_name, ..Self::default() };
        let mut windows: Vec<_> = subjects.iter().map(Subject::window).collect();
        // In a busy trace this is far more than most windows, so it is kept only where it can be of use.
        let late_ns = if has_tasks_waking { LATE_NOTE_NS } else { 0 };
        windows.iter_mut().for_each(|it| it.end = it.end.saturating_add(late_ns));
        windows.sort_by_key(|window| window.start);
        for window in windows {
            match excerpt.windows.last_mut() {
                Some(last) if window.start <= last.end => last.end = last.end.max(window.end),
                _ => excerpt.windows.push(window),
            }
        }
        for subject in subjects {
            match subject {
                Subject::Span(span) => {
                    excerpt.subjects.insert((span.name, span.start));
                    excerpt.subject_tasks.insert(span.id);
                }
                Subject::Begun { name, start, .. } => {
                    excerpt.triggered.push(*start..subject.window().end);
                    excerpt.subjects.insert((*name, *start));
                }
                Subject::Moment { .. } => {}
            }
        }
        excerpt
    }

    pub fn is_cut_short(&self) -> bool {
        [
            &self.mark_budget,
            &self.sample_budget,
            &self.state_budget,
            &self.wait_budget,
            &self.wakeup_budget,
        ]
        .into_iter()
        .any(ByteBudget::has_run_out)
    }

    /// Puts each list in time order.
    pub fn sort(&mut self) {
        for ((tid, _), change) in self.states_before.drain() {
            self.states.entry(tid).or_default().push(change);
        }
        self.slices.sort_by_key(|slice| (slice.span.start, slice.details.serial));
        self.marks.sort_by_key(|mark| mark.time);
        self.samples.values_mut().for_each(|samples| samples.sort_by_key(|sample| sample.time));
        self.wakers.values_mut().for_each(|wakers| wakers.sort_unstable());
        self.states.values_mut().for_each(sort_states);
        self.waits.values_mut().for_each(join_pieces);
    }

    /// The time around `time` of which the excerpt has everything.
    pub fn window_at(&self, time: u64) -> Range<u64> {
        self.windows.get(self.next_window(time)).cloned().unwrap_or(time..time)
    }

    /// The first window that does not end before `time`.
    #[inline(always)]
    fn next_window(&self, time: u64) -> usize {
        self.windows.partition_point(|window| window.end < time)
    }

    #[inline(always)]
    fn touches(&self, start: u64, end: u64) -> bool {
        let (from, until) = self.last_gap.get();
        !(from <= start && end < until) && self.touches_anew(start, end)
    }

    #[inline(never)]
    fn touches_anew(&self, start: u64, end: u64) -> bool {
        let (earlier, later) = self.windows.split_at(self.next_window(start));
        let until = later.first().map_or(u64::MAX, |window| window.start);
        self.last_gap.set((earlier.last().map_or(0, |window| window.end + 1), until));
        !later.is_empty() && until <= end
    }

    #[inline(never)]
    fn keep(&mut self, span: &Span, details: SpanDetails) {
        let is_subject = self.subjects.contains(&(span.name, span.start));
        let is_its_poll = span.kind == SpanKind::Poll && self.subject_tasks.contains(&span.id);
        self.pinned_polls += usize::from(is_subject || is_its_poll);
        let may_be_triggers_poll = span.id != 0
            && self.triggered.iter().any(|it| span.start <= it.end && it.start <= span.end);
        self.pinned_for_triggers += usize::from(may_be_triggers_poll);
        let pinned = is_subject
            || (is_its_poll && self.pinned_polls <= MAX_PINNED_POLLS)
            || (may_be_triggers_poll && self.pinned_for_triggers <= MAX_PINNED_POLLS);
        if pinned || span.duration() >= self.shortest_kept_ns {
            let slice = Slice { span: *span, details, pinned };
            self.slice_bytes += if pinned { 0 } else { slice.bytes() };
            self.slices.push(slice);
        }
        if self.slice_bytes > MAX_SLICE_BYTES {
            self.drop_shorter_half();
        }
    }

    fn drop_shorter_half(&mut self) {
        let unpinned = self.slices.iter().filter(|slice| !slice.pinned);
        let mut durations: Vec<_> = unpinned.map(|slice| slice.span.duration()).collect();
        let middle = durations.len() / 2;
        let median = *durations.select_nth_unstable(middle).1;
        self.slices.retain(|slice| slice.pinned || slice.span.duration() > median);
        self.shortest_kept_ns = median.saturating_add(1);
        self.slice_bytes = self.slices.iter().filter(|slice| !slice.pinned).map(Slice::bytes).sum();
    }

    fn change_state(&mut self, tid: u64, time: u64, state: State) {
        if !self.touches(time, time) {
            let last =
                self.states_before.entry((tid, self.next_window(time))).or_insert((time, state));
            *last = (time, state).max(*last);
        } else if self.state_budget.take(size_of::<(u64, State)>()) {
            self.states.entry(tid).or_default().push((time, state));
        }
    }
}

impl Analysis for Excerpt {
    type Extra = SpanDetails;

    fn kinds(&self) -> Kinds {
        Kinds::CPU_TIME.with(Kind::Wait).with(Kind::Waker).with(Kind::Await)
    }

    #[inline(always)]
    fn begin(
        &mut self,
        resolved: ResolvedEvent,
        name: Name,
        parent: Option<&SpanDetails>,
    ) -> SpanDetails {
        self.begins += 1;
        let mut events = Vec::new();
        if !resolved.event.arguments.is_empty() {
            let longest = self.longest_by_name.get(name.index()).copied().unwrap_or(0);
            if self.touches(resolved.time, resolved.time.saturating_add(longest)) {
                events::hold(resolved.event, resolved.tables, &mut events);
            }
        }
        SpanDetails {
            serial: self.begins,
            parent: parent.map_or(0, |parent| parent.serial),
            events,
        }
    }

    fn end(&mut self, details: &mut SpanDetails, event: &Event, tables: &Tables) {
        if self.windows.first().is_some_and(|first| first.start <= tables.nanos(event.timestamp)) {
            events::hold(event, tables, &mut details.events);
        }
    }

    #[inline(always)]
    fn span(&mut self, span: &Span, details: SpanDetails, _: &Names) {
        if self.touches(span.start, span.end) {
            self.keep(span, details);
        }
    }

    #[inline(always)]
    fn moment(&mut self, resolved: ResolvedEvent, enclosing: Option<&SpanDetails>) {
        let ResolvedEvent { event, tables, names, time, thread } = resolved;
        if event.kind == EventKind::Counter || !self.touches(time, time) {
            return;
        }
        let (name, enclosing) =
            (names.of(event.name, tables), enclosing.map_or(0, |details| details.serial));
        let own_name = std::str::from_utf8(names.bytes(name)).unwrap_or_default();
        if let WAKE | WAITED | WAITING | WAITING_TASKS = own_name {
            let task = tables.argument(event.arguments, TASK_ARGUMENT).and_then(|it| it.as_u64());
            if let Some(task) = task.filter(|_| self.wakeup_budget.take(size_of::<TaskEvent>())) {
                let kind = if own_name == WAKE { Kind::Waker } else { Kind::Await };
                let event = TaskEvent { time, thread, enclosing, slice: None, stacks: Vec::new() };
                self.wakeups.add(kind, task, event);
            }
            return;
        }
        let mut held = Vec::new();
        if !event.kind.is_flow() {
            events::hold_if_arguments(event, tables, &mut held);
        }
        if self.mark_budget.take(size_of::<Mark>() + size_of_val(&held[..])) {
            self.marks.push(Mark {
                kind: event.kind,
                name,
                time,
                thread,
                id: event.detail,
                enclosing,
                event: held,
            });
        }
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        let time = event.time_ns;
        let (outgoing, outgoing_state, incoming) = match event.change {
            Change::Switch { outgoing, outgoing_state, incoming } => {
                (outgoing, outgoing_state, incoming)
            }
            Change::Wakeup { tid, waker } => {
                if let Some(waker) = waker
                    && self.touches(time, time)
                    && self.state_budget.take(size_of::<(u64, u64)>())
                {
                    self.wakers.entry(tid).or_default().push((time, waker));
                }
                return self.change_state(tid, time, State::Woken);
            }
        };
        self.first_switch = Some(self.first_switch.map_or(time, |first| first.min(time)));
        let off = if outgoing_state.is_runnable() { State::Preempted } else { State::Blocked };
        if let Some(side) = outgoing {
            self.change_state(side.tid, time, off);
        }
        if let Some(side) = incoming {
            self.change_state(side.tid, time, State::Running);
        }
    }

    fn sample(&mut self, sample: Sample) {
        let (thread, range) = (sample.thread(), sample.time_ns..end_of(&sample));
        if let Some(wait) = sample.wait {
            if self.touches(range.start, range.end) && self.wait_budget.take(size_of::<KeptWait>())
            {
                let site = self.sites.get(&sample.stack, WaitSite::of).clone();
                self.waits.entry(thread.tid).or_default().push(KeptWait {
                    thread,
                    range,
                    wait,
                    site,
                });
            }
        } else if self.touches(sample.time_ns, sample.time_ns)
            && self.sample_budget.take(size_of::<CpuSample>())
        {
            let weight_ns = match sample.kind {
                Kind::Waker | Kind::Await => return self.wakeups.stacks.add(&sample),
                Kind::CpuClock => sample.weight,
                _ => u64::MAX,
            };
            let kept = CpuSample { time: sample.time_ns, weight_ns, stack: sample.stack };
            self.samples.entry(thread.tid).or_default().push(kept);
        }
    }
}
