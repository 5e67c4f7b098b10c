//! What kept the workers from a task.
//!
//! A task that has been woken waits for a worker to poll it. Before that there can be a wait that no
//! wake-up shows: a runtime notices timers and sockets only while a worker has nothing else to do.

use super::claims::{Claim, Claims, divide_thread};
use super::entries::State;
use super::explanation::{Cause, Link};
use super::gaps::Gap;
use super::index::SpanIndex;
use crate::names::Name;
use crate::ranges::{length, overlap, overlap_ns};
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{WaitClass, is_in_async_task};
use std::ops::Range;

/// A worker that is away for less is working as it should.
const MIN_HOLD_NS: u64 = 1_000_000;
/// A wake-up was held up only if it follows within this part of the hold's length.
const FOLLOWING_FRACTION: u64 = 4;

/// Claims `range`, in which the task of `gap` was ready.
pub(super) fn ready<'a>(index: &'a SpanIndex, gap: &Gap, range: &Range<u64>) -> Claims<'a> {
    let Some(poll) = gap.next.or(gap.previous).filter(|_| !range.is_empty()) else {
        return Vec::new();
    };
    let thread = index.thread(poll);
    // A task is queued where it was woken, and another worker may take it from there.
    let waker = gap.wake.map(|wake| wake.thread);
    let waker = waker.filter(|waker| *waker != thread && index.workers(thread.pid).contains(waker));
    let mut claims = held(index, thread, Some(poll), range);
    claims.extend(waker.into_iter().flat_map(|waker| held(index, waker, None, range)));
    claims.push((
        Claim { thread, ..Claim::new(index, Cause::Ready, Link::Own, gap.span) },
        range.clone(),
    ));
    claims
}

/// Claims the parts of `range` in which `thread` was not free. `poll` is the one that it went on to.
fn held<'a>(
    index: &'a SpanIndex,
    thread: Thread,
    poll: Option<usize>,
    range: &Range<u64>,
) -> Claims<'a> {
    let tasks = poll.map_or(index.roots.of(thread), |poll| index.competitors(poll));
    let spanless = spanless_holds(index, thread, range);
    let claims = divide_thread(index, thread, range).into_iter().filter_map(|(claim, part)| {
        let task = index
            .touching(tasks, &part)
            .iter()
            .copied()
            .find(|it| overlap_ns(&index.range(*it), &part) > 0);
        let is_in_task = claim.wait.is_some_and(|kept| kept.site.is_in_task)
            || spanless.iter().any(|hold| overlap_ns(hold, &part) * 2 > length(&part));
        let cause = match claim.cause {
            Cause::Tracing => Cause::Tracing,
            _ if task.is_some() || is_in_task => Cause::WorkerHeld,
            Cause::Preempted => Cause::WorkerPreempted,
            _ => return None,
        };
        let span = if task.is_some() { claim.span } else { Name::default() };
        Some((Claim { cause, span, holder: task, ..claim }, part))
    });
    claims.collect()
}

/// Claims the end of `range` if no worker was free to notice the event that `noticer` saw at its end.
pub(super) fn unnoticed<'a>(
    index: &'a SpanIndex,
    noticer: Thread,
    range: &Range<u64>,
) -> Claims<'a> {
    let (mut claims, mut until) = (Vec::new(), range.end);
    while let Some((thread, hold)) = last_hold(index, noticer, &(range.start..until)) {
        // Between two holds the runtime may have looked, so only a few long ones are taken together.
        let is_adjacent =
            until - hold.end < MIN_HOLD_NS && length(&hold) * FOLLOWING_FRACTION >= length(range);
        if until < range.end && !is_adjacent {
            break;
        }
        let since = last_attention(index, thread, &hold);
        claims.extend(held(index, thread, None, &(since..hold.end)));
        until = if since == hold.start { since } else { range.start };
    }
    claims
}

/// The longest time for which a worker was away, of those that ended shortly before `range` does.
fn last_hold(
    index: &SpanIndex,
    noticer: Thread,
    range: &Range<u64>,
) -> Option<(Thread, Range<u64>)> {
    // A thread whose waits are not known may have been looking for events all along.
    let knows_noticer = !index.waits_in(noticer, range).is_empty();
    let others = index.workers(noticer.pid).iter().filter(|it| knows_noticer && **it != noticer);
    let all = others.chain([&noticer]).flat_map(|thread| {
        let ended = holds(index, *thread, range).into_iter().filter(|hold| hold.end <= range.end);
        ended.map(|hold| (*thread, overlap(&hold, range)))
    });
    let is_followed = |hold: &Range<u64>| {
        length(hold) >= MIN_HOLD_NS && range.end - hold.end <= length(hold) / FOLLOWING_FRACTION
    };
    all.filter(|(_, hold)| is_followed(hold)).max_by_key(|(thread, hold)| (length(hold), *thread))
}

/// The times for which `thread` was in one task, or had no CPU.
fn holds(index: &SpanIndex, thread: Thread, range: &Range<u64>) -> Vec<Range<u64>> {
    let polls = index.touching(index.roots.of(thread), range).iter().map(|root| index.range(*root));
    let states = index.states_in(thread, range).into_iter();
    let preempted = states.filter(|(_, state)| *state == State::Preempted).map(|(part, _)| part);
    polls.chain(spanless_holds(index, thread, range)).chain(preempted).collect()
}

/// A task without a span shows only by its waits and samples. Those in an unbroken row are one hold.
fn spanless_holds(index: &SpanIndex, thread: Thread, range: &Range<u64>) -> Vec<Range<u64>> {
    let waits = index.waits_in(thread, range).iter().filter(|kept| !kept.site.stack.is_empty());
    let waits = waits.map(|kept| (kept.range.clone(), kept.site.is_in_task));
    let samples = index.samples_in(thread, range).iter();
    let samples = samples.map(|it| (it.time..it.time, is_in_async_task(&it.stack)));
    let roots = index.touching(index.roots.of(thread), range).iter();
    let wakes = index.wakeups().outside_polls(thread.pid, range).iter().filter(|it| it.1 == thread);
    let others = roots.map(|root| index.range(*root)).chain(wakes.map(|(time, _)| *time..*time));
    let mut signs: Vec<_> = waits.chain(samples).chain(others.map(|part| (part, false))).collect();
    signs.sort_by_key(|(part, is_in_task)| (part.start, *is_in_task));
    let (mut holds, mut is_open, mut spanned_until) = (Vec::<Range<u64>>::new(), false, 0);
    for (part, is_in_task) in signs {
        let is_spanless = is_in_task && part.start >= spanned_until;
        match holds.last_mut() {
            _ if !is_spanless => spanned_until = spanned_until.max(part.end),
            Some(hold) if is_open => hold.end = hold.end.max(part.end),
            _ => holds.push(part),
        }
        is_open = is_spanless;
    }
    holds
}

/// The last moment of `hold` at which a worker other than `thread` was free, or else its start.
fn last_attention(index: &SpanIndex, thread: Thread, hold: &Range<u64>) -> u64 {
    let workers = index.workers(thread.pid);
    let wakes = index.wakeups().outside_polls(thread.pid, hold).iter();
    let mut moments: Vec<_> =
        wakes.filter(|(_, by)| *by != thread && workers.contains(by)).copied().collect();
    for other in index.threads_of(thread.pid).filter(|other| *other != thread) {
        let waits = index.waits_in(other, hold).iter();
        let mut looks = waits
            .filter(|kept| kept.wait.cause.class == WaitClass::Events && !kept.site.is_in_task);
        if let Some(look) = looks.next_back() {
            moments.push((look.range.end.min(hold.end), other));
        }
    }
    for other in workers.iter().filter(|other| **other != thread) {
        let polls = index.touching(index.roots.of(*other), hold).iter();
        moments.extend(polls.map(|poll| (index.range(*poll).start, *other)));
    }
    // Workers that are let go together work through their queues first.
    let last_part = hold.end - length(hold) / (FOLLOWING_FRACTION * 2);
    let was_held = |other: Thread| {
        let covers = |it: &Range<u64>| it.start < last_part && it.end >= last_part;
        holds(index, other, hold).into_iter().find(covers).map(|it| it.start)
    };
    let held_since: Vec<_> = workers.iter().filter_map(|it| Some((*it, was_held(*it)?))).collect();
    let is_free = |(time, other): &(u64, Thread)| {
        !held_since.iter().any(|(it, since)| it == other && time > since)
    };
    moments.into_iter().filter(is_free).map(|(time, _)| time).fold(hold.start, u64::max)
}
