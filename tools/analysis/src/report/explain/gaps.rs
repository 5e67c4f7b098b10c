//! The times between a task's polls, each with the wake-up that ended it.
//!
//! A *watcher* is a task whose waker is ours. A `tracing` span is none, and shares the wake-ups of the
//! watchers around it and inside it.

use super::explanation::Cause;
use super::index::SpanIndex;
use super::primitives::{AwaitStack, Primitive, UNKNOWN};
use super::wakeups::{LATE_NOTE_NS, TaskEvent};
use super::work::Piece;
use crate::ranges::overlap;
use crate::timeline::SpanKind;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

pub(super) struct Gap<'a> {
    pub range: Range<u64>,
    /// The polls around it, as far as the excerpt has them.
    pub previous: Option<usize>,
    pub next: Option<usize>,
    /// The innermost span that was awaiting.
    pub span: usize,
    /// Until here the task was not ready. Without a watcher that is not known.
    pub ready_at: Option<u64>,
    /// It comes after the gap if the next poll had another cause.
    pub wake: Option<&'a TaskEvent>,
    pub sites: &'a [Rc<AwaitStack>],
}

impl<'a> Gap<'a> {
    /// What ended the wait, or for a wait that did not end what was awaited.
    pub fn primitive(&self) -> Primitive {
        let of_waker = self.wake.and_then(|wake| wake.stacks.first()).map(|stack| stack.primitive);
        // A timer beside something else is a timeout, which has not fired unless a wake-up says so.
        let is_timeout = |it: &Primitive| self.wake.is_none() && it.cause == Cause::Timer;
        let awaited = self.sites.iter().map(|site| site.primitive);
        let only_timers = awaited.clone().all(|it| is_timeout(&it));
        let mut awaited = awaited.filter(|it| only_timers || !is_timeout(it));
        let agreed = awaited.next().filter(|first| awaited.all(|it| it.cause == first.cause));
        of_waker.filter(|it| *it != UNKNOWN).or(agreed).unwrap_or(UNKNOWN)
    }

    /// The await site of [`Self::primitive`].
    pub fn site(&self) -> Option<&'a AwaitStack> {
        let cause = self.primitive().cause;
        let site = self.sites.iter().find(|site| site.primitive.cause == cause);
        site.or(self.sites.first()).map(|site| &**site)
    }

    pub fn not_ready(&self) -> Range<u64> {
        self.range.start..self.ready_at.unwrap_or(self.range.start)
    }
}

/// The gaps of the task whose async span is `life` that overlap `window`, latest first.
pub(super) fn gaps<'a>(index: &'a SpanIndex, life: usize, window: &Range<u64>) -> Vec<Gap<'a>> {
    let (whole, polls) = (index.range(life), index.polls.of(index.span(life).id));
    let mut gaps = Vec::<Gap>::new();
    if index.span(life).kind != SpanKind::Async || polls.is_empty() {
        return gaps;
    }
    let known = index.known_around(window.start);
    let [first, last] = [window.start, window.end]
        .map(|time| polls.partition_point(|poll| index.range(*poll).start <= time));
    for at in (first..=last).rev() {
        let previous =
            at.checked_sub(1).map(|at| polls[at]).filter(|it| index.range(*it).end >= known.start);
        let next = polls.get(at).copied().filter(|it| index.range(*it).start <= known.end);
        let start = previous.map_or(whole.start, |poll| index.range(poll).end);
        let range =
            overlap(&(start..next.map_or(whole.end, |poll| index.range(poll).start)), &known);
        if !range.is_empty() {
            let later_wake = gaps.last().and_then(|gap| gap.wake);
            let mut gap =
                Gap { range, previous, next, span: life, ready_at: None, wake: None, sites: &[] };
            find_evidence(index, life, &known, later_wake, &mut gap);
            gaps.push(gap);
        }
    }
    gaps
}

fn find_evidence<'a>(
    index: &'a SpanIndex,
    life: usize,
    known: &Range<u64>,
    later_wake: Option<&'a TaskEvent>,
    gap: &mut Gap<'a>,
) -> Option<()> {
    let poll = gap.previous.or(gap.next)?;
    let is_root = index.parents[poll].is_none();
    if gap.previous.is_none() && index.range(life).start >= known.start {
        // Only a spawned task is ready from its creation. Any other waits until its owner polls it.
        gap.ready_at = (is_root && index.is_watcher(poll)).then_some(gap.range.start);
        return None;
    }
    let inside = (Piece { slice: poll, range: index.range(poll) }).descendants(index);
    let awaits = |slice: &usize| {
        let life = index.life(*slice).map(|life| index.range(life));
        life.is_some_and(|life| life.start <= gap.range.start && life.end >= gap.range.end)
    };
    let inside: Vec<_> = inside.into_iter().filter(awaits).collect();
    // Of spans that await side by side, the wake-up is for the one that goes on to end first.
    let named = inside.iter().filter(|slice| !index.is_own_watcher(**slice));
    let lives = named.filter_map(|slice| index.life(*slice));
    gap.span = lives.min_by_key(|life| (index.range(*life).end, Reverse(*life))).unwrap_or(life);

    let since = gap.previous.map_or(known.start, |poll| index.range(poll).start);
    let first_wake =
        |slice, since| index.wakeups().first_wake(index.span(slice).id, &(since..known.end));
    let watchers: Vec<_> =
        inside.iter().copied().filter(|slice| index.is_watcher(*slice)).collect();
    let around = |poll| index.ancestry(poll).skip(1).filter(|slice| index.is_watcher(*slice));
    let outer = around(gap.next.unwrap_or(poll)).next();
    if gap.next.is_some()
        && outer.is_some()
        && gap.previous.and_then(|it| around(it).next()) == outer
    {
        return None;
    }
    let outer_wake = outer.filter(|_| !index.is_watcher(poll)).and_then(|outer| match gap.next {
        Some(next) if ends_another_branch(index, outer, next) => later_wake,
        Some(_) => first_wake(
            outer,
            index.previous_poll(outer).map_or(0, |it| index.range(it).start).max(known.start),
        ),
        None => first_wake(outer, since),
    });
    (outer.is_some() || !watchers.is_empty()).then_some(())?;
    let inner_wakes = watchers.iter().filter_map(|watcher| first_wake(*watcher, since));
    gap.wake = inner_wakes.chain(outer_wake).min_by_key(|wake| wake.time);
    gap.wake = gap.wake.filter(|wake| wake.time <= index.range(life).end);
    let ready_at = gap.wake.map_or(u64::MAX, |wake| wake.time);
    gap.ready_at = Some(ready_at.clamp(gap.range.start, gap.range.end));

    let until =
        gap.next.map_or(gap.range.end.saturating_add(LATE_NOTE_NS), |it| index.range(it).end);
    let tasks = around(poll).chain(watchers).map(|slice| index.span(slice).id);
    let mut notes =
        tasks.filter_map(|task| index.wakeups().last_await(task, &(gap.range.start..until)));
    gap.sites = &notes.next()?.stacks;
    Some(())
}

/// Whether `outer` polled `poll` only because `join!` polls every branch: another branch ended in it, and
/// this one did not.
fn ends_another_branch(index: &SpanIndex, outer: usize, poll: usize) -> bool {
    let during = index.range(outer);
    let ends = |slice: usize| {
        let life = index.life(slice).map(|life| index.range(life));
        life.is_some_and(|life| life.start < during.start && life.end <= during.end)
    };
    let all = (Piece { slice: outer, range: during.clone() }).descendants(index);
    let (own, other): (Vec<_>, Vec<_>) =
        all.into_iter().filter(|slice| ends(*slice)).partition(|slice| {
            index.ancestry(*slice).any(|it| it == poll)
                || index.ancestry(poll).any(|it| it == *slice)
        });
    own.is_empty() && !other.is_empty()
}
