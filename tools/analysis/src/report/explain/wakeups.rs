//! The wake-ups and await sites in an excerpt.

use super::explanation::Cause;
use super::primitives::AwaitStack;
use crate::stacks::StackCache;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Kind, Sample};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// A task that is dropped notes where it awaited a moment after the spans inside it have ended.
pub(super) const LATE_NOTE_NS: u64 = 20_000_000;
/// An instant and its stacks have one reading of the clock, but may be converted at different moments.
const SAME_MOMENT_NS: u64 = 1000;

/// A wake-up, or a note of where a task awaited.
pub(super) struct TaskEvent {
    pub time: u64,
    pub thread: Thread,
    /// The serial of the enclosing span or 0, and once linked its slice.
    pub enclosing: u64,
    pub slice: Option<usize>,
    pub stacks: Vec<Rc<AwaitStack>>,
}

type TimedStack = (u64, Rc<AwaitStack>);

/// Stacks that await the instants that they belong to.
#[derive(Default)]
pub struct LooseStacks {
    by_thread: FxHashMap<(u64, Kind), Vec<TimedStack>>,
    cache: StackCache<Rc<AwaitStack>>,
}

impl LooseStacks {
    pub fn add(&mut self, sample: &Sample) {
        let stack = self.cache.get(&sample.stack, |stack| AwaitStack::of(stack).into()).clone();
        let all = self.by_thread.entry((sample.tid.into(), sample.kind)).or_default();
        all.insert(
            all.partition_point(|(time, _)| *time <= sample.time_ns),
            (sample.time_ns, stack),
        );
    }

    /// Forgets all but about the last `count` of each thread.
    pub fn keep_last(&mut self, count: usize) {
        for all in self.by_thread.values_mut().filter(|all| all.len() > 2 * count) {
            all.drain(..all.len() - count);
        }
    }

    /// The stacks whose time is nearest to an instant's, if that is near enough.
    pub fn of(&self, kind: Kind, thread: Thread, time: u64) -> Vec<Rc<AwaitStack>> {
        let all = self.by_thread.get(&(thread.tid, kind)).map_or(&[][..], Vec::as_slice);
        let later = &all[all.partition_point(|(at, _)| at.saturating_add(SAME_MOMENT_NS) < time)..];
        let near = later.iter().take_while(|(at, _)| at.abs_diff(time) <= SAME_MOMENT_NS);
        let nearest = near.clone().map(|(at, _)| *at).min_by_key(|at| at.abs_diff(time));
        let stacks = near.filter(|(at, _)| Some(*at) == nearest).map(|(_, stack)| stack);
        // tokio's timer clones the waker even when it has fired, and the task then goes on to another line.
        let last =
            stacks.clone().last().and_then(|last| last.own_frame()).map(|it| (&it.file, it.line));
        let has_fired = |it: &AwaitStack| {
            it.primitive.cause == Cause::Timer
                && it.own_frame().map(|it| (&it.file, it.line)) != last
        };
        stacks.filter(|stack| !has_fired(stack)).cloned().collect()
    }
}

#[derive(Default)]
pub(super) struct Wakeups {
    /// By task, in time order.
    wakes: FxHashMap<u64, Vec<TaskEvent>>,
    awaits: FxHashMap<u64, Vec<TaskEvent>>,
    /// By pid: when tasks were woken outside any poll, and by which thread.
    outside_polls: FxHashMap<u64, Vec<(u64, Thread)>>,
    pub stacks: LooseStacks,
}

impl Wakeups {
    pub fn add(&mut self, kind: Kind, task: u64, event: TaskEvent) {
        let lists = if kind == Kind::Waker { &mut self.wakes } else { &mut self.awaits };
        lists.entry(task).or_default().push(event);
    }

    /// Puts the lists in order, and gives each event its stacks and its slice.
    pub fn link(
        &mut self,
        slice_of: impl Fn(u64) -> Option<usize>,
        is_poll: impl Fn(usize) -> bool,
    ) {
        for (kind, lists) in [(Kind::Waker, &mut self.wakes), (Kind::Await, &mut self.awaits)] {
            lists.values_mut().for_each(|events| events.sort_by_key(|event| event.time));
            for event in lists.values_mut().flatten() {
                event.slice = slice_of(event.enclosing);
                event.stacks = self.stacks.of(kind, event.thread, event.time);
                if kind == Kind::Waker && !event.slice.is_some_and(&is_poll) {
                    self.outside_polls
                        .entry(event.thread.pid)
                        .or_default()
                        .push((event.time, event.thread));
                }
            }
        }
        self.outside_polls.values_mut().for_each(|wakes| wakes.sort_unstable());
        self.stacks = LooseStacks::default();
    }

    pub fn knows(&self, task: u64) -> bool {
        self.wakes.contains_key(&task) || self.awaits.contains_key(&task)
    }

    pub fn first_wake(&self, task: u64, range: &Range<u64>) -> Option<&TaskEvent> {
        within(self.wakes.get(&task)?, range, |event| event.time).first()
    }

    pub fn last_await(&self, task: u64, range: &Range<u64>) -> Option<&TaskEvent> {
        let events = within(self.awaits.get(&task)?, range, |event| event.time);
        events.iter().rfind(|event| !event.stacks.is_empty())
    }

    pub fn outside_polls(&self, pid: u64, range: &Range<u64>) -> &[(u64, Thread)] {
        self.outside_polls.get(&pid).map_or(&[], |wakes| within(wakes, range, |wake| wake.0))
    }
}

/// The members of a list in time order that lie in `range`.
pub(super) fn within<'a, T>(all: &'a [T], range: &Range<u64>, time: impl Fn(&T) -> u64) -> &'a [T] {
    let begun = &all[..all.partition_point(|it| time(it) < range.end)];
    &begun[begun.partition_point(|it| time(it) < range.start)..]
}
