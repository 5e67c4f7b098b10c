//! Describes each cause's share of a span's life, and follows it to whoever the span waited for.

use super::attribution::{ClaimedTime, attribute};
use super::claims::{Awaiting, Claim, Claims, divide_thread};
use super::division::divide;
use super::entries::State;
use super::explanation::{
    Activity, Awaited, BlockedOn, Cause, CpuTime, OtherSide, Share, Stretch, WokenBy,
};
use super::index::SpanIndex;
use super::other_side::other_side;
use super::primitives::BLOCKING_TASK;
use super::wakeups::TaskEvent;
use super::work::Work;
use super::{requests, sampled, workers};
use crate::ranges::{length, overlap, overlap_ns};
use fxtrace_format::record::Thread;
use std::ops::Range;

/// How many threads and tasks are followed, each waiting for the next.
const MAX_CHAIN: usize = 6;
/// The other side is looked for in only this many of the first shares, and parts of each share.
const MAX_FOLLOWED_SHARES: usize = 10;
const MAX_FOLLOWED_PARTS: usize = 20;
/// A span that ended this long before a wake-up, in running time, came just before it.
const JUST_BEFORE_NS: u64 = 200_000;

/// One who waits for the next in a chain.
#[derive(Clone, Copy, PartialEq)]
enum Waiter {
    Thread(Thread),
    Task(usize),
}

pub(super) fn cpu_time(index: &SpanIndex, work: &Work) -> CpuTime {
    let mut time = CpuTime { between_polls_ns: length(&work.window), ..CpuTime::default() };
    for piece in &work.jobs[0].pieces {
        time.between_polls_ns = time.between_polls_ns.saturating_sub(length(&piece.range));
        for (range, state) in index.states_in(index.thread(piece.slice), &piece.range) {
            *match state {
                State::Running => &mut time.running_ns,
                State::Blocked => &mut time.blocked_ns,
                State::Woken | State::Preempted => &mut time.preempted_ns,
                State::Unknown => &mut time.unknown_ns,
            } += length(&range);
        }
    }
    time
}

/// The span's time by cause, with the main cause first, and the same time in order.
pub(super) fn shares(index: &SpanIndex, work: &Work) -> (Vec<Share>, Vec<Stretch>) {
    let (mut shares, mut stretches) = (Vec::new(), Vec::new());
    let chain = [Waiter::Task(work.jobs[0].slice)];
    let times = attribute(index, [work.window.clone()], divide(index, work));
    for (share, time) in times.iter().enumerate() {
        shares.push(describe_among(
            index,
            time,
            &times,
            (share < MAX_FOLLOWED_SHARES).then_some(&chain),
        ));
        stretches.extend(time.parts.iter().map(|(claim, part)| {
            let [start_ns, end_ns] = [part.start, part.end].map(|time| time - work.window.start);
            Stretch { start_ns, end_ns, cause: claim.cause, share }
        }));
    }
    stretches.sort_by_key(|stretch| stretch.start_ns);
    stretches.dedup_by(|next, kept| {
        kept.end_ns = if next.share == kept.share { next.end_ns } else { kept.end_ns };
        next.share == kept.share
    });
    (shares, stretches)
}

/// Describes `time`, which is one of `all`.
fn describe_among(
    index: &SpanIndex,
    time: &ClaimedTime,
    all: &[ClaimedTime],
    chain: Option<&[Waiter]>,
) -> Share {
    let claim = time.claim();
    let is_its_work = |other: &&ClaimedTime| {
        let other = other.claim();
        claim.cause == Cause::Preempted
            && (other.cause, other.link, other.span, other.thread.pid)
                == (Cause::Computing, claim.link, claim.span, claim.thread.pid)
    };
    let otherwise = all.iter().find(is_its_work).map(|work| describe(index, work, None));
    Share {
        otherwise: otherwise.filter(|it| it.function.is_some()).map(Box::new),
        ..describe(index, time, chain)
    }
}

/// Given the `chain` of those who wait for this time, also says what its other side did meanwhile.
fn describe(index: &SpanIndex, time: &ClaimedTime, chain: Option<&[Waiter]>) -> Share {
    let (claim, code) = (time.claim(), sampled::main_function(index, time));
    let (function, callers) = code.unzip();
    let parts = &time.parts[..time.parts.len().min(MAX_FOLLOWED_PARTS)];
    let held_by = claim.holder.filter(|_| claim.cause == Cause::WorkerHeld);
    Share {
        cause: claim.cause,
        link: claim.link,
        span: index.outline.names.text(claim.span),
        place: index.place(claim.thread),
        duration_ns: time.duration_ns,
        held_by: held_by.map(|holder| requests::label(index, holder).to_string()),
        function,
        callers: callers.unwrap_or_default(),
        otherwise: None,
        wait: blocked_on(index, parts, chain),
        awaited: claim.awaiting.map(|awaiting| awaited(index, awaiting, parts, chain)),
    }
}

/// The main share of `ranges`, given the `claims` of the last of `chain`.
fn activity<'a>(
    index: &'a SpanIndex,
    ranges: &[Range<u64>],
    chain: &[Waiter],
    claims: impl FnMut(&Range<u64>) -> Claims<'a>,
) -> Option<Box<Share>> {
    // A chain that comes back to one of its members is a deadlock.
    let (last, earlier) = chain.split_last()?;
    (chain.len() <= MAX_CHAIN && !earlier.contains(last)).then_some(())?;
    let times = attribute(index, ranges.iter().cloned(), ranges.iter().flat_map(claims));
    let share = describe_among(index, times.first()?, &times, Some(chain));
    let is_known =
        share.cause != Cause::Inside || !share.span.is_empty() || share.function.is_some();
    is_known.then(|| share.into())
}

fn blocked_on(
    index: &SpanIndex,
    parts: &[(Claim, Range<u64>)],
    chain: Option<&[Waiter]>,
) -> Option<BlockedOn> {
    let longest = parts[0].0.wait?;
    let other_side = chain.and_then(|chain| {
        let side @ (relation, thread) = other_side(index, longest)?;
        let is_same =
            |claim: &Claim| claim.wait.and_then(|kept| other_side(index, kept)) == Some(side);
        let ranges: Vec<_> =
            parts.iter().filter(|it| is_same(&it.0)).map(|it| it.1.clone()).collect();
        let waiter = Some(Waiter::Thread(longest.thread)).filter(|it| chain.last() != Some(it));
        let chain = [chain, waiter.as_slice(), &[Waiter::Thread(thread)]].concat();
        let activity =
            activity(index, &ranges, &chain, |range| divide_thread(index, thread, range));
        Some(OtherSide { relation, place: index.place(thread), activity })
    });
    Some(BlockedOn { detail: longest.site.detail(&longest.wait.cause), other_side })
}

fn awaited(
    index: &SpanIndex,
    awaiting: Awaiting,
    parts: &[(Claim, Range<u64>)],
    chain: Option<&[Waiter]>,
) -> Awaited {
    let (claim, longest) = &parts[0];
    let others = awaiting.sites.iter().filter_map(|site| site.site());
    let mut sites = Vec::from_iter(awaiting.site.and_then(|site| site.site()));
    others.for_each(|site| sites.extend((!sites.contains(&site)).then_some(site)));
    let wake = awaiting.wake.filter(|_| claim.cause == awaiting.primitive.cause);
    // A timer's deadline is not known, so a hold-up takes none of the timer's time.
    let may_be_late =
        matches!(claim.cause, Cause::Timer | Cause::Awaiting) && claim.holder.is_none();
    let late = wake.filter(|_| may_be_late).and_then(|wake| {
        let held =
            attribute(index, [longest.clone()], workers::unnoticed(index, wake.thread, longest));
        let main = held.first().filter(|main| main.duration_ns * 2 > length(longest))?;
        Some(describe(index, main, None).into())
    });
    let woken_by = wake.map(|wake| WokenBy {
        place: index.place(wake.thread),
        task: claim.holder.map(|holder| requests::label(index, holder).to_string()),
        site: wake.stacks.first().and_then(|stack| stack.site()),
        stack: wake.stacks.first().map(|stack| stack.functions()).unwrap_or_default(),
        duration_ns: parts
            .iter()
            .map(|(claim, part)| length(&waker_s_part(index, claim, part)))
            .sum(),
        after: spans_just_before(index, wake, longest).filter(|_| {
            claim.holder.is_none() && claim.cause != Cause::Timer && claim.cause != Cause::Io
        }),
        activity: chain.and_then(|chain| waker_s_activity(index, awaiting, parts, chain)),
    });
    Awaited { object: awaiting.primitive.object, sites, woken_by, late }
}

/// The part of a wait during which the task that ended it existed.
fn waker_s_part(index: &SpanIndex, claim: &Claim, part: &Range<u64>) -> Range<u64> {
    let life = claim.holder.map(|holder| index.range(index.life(holder).unwrap_or(holder)));
    life.map_or(part.clone(), |life| overlap(&life, part))
}

/// What the task or the thread that ended the wait did during it.
fn waker_s_activity(
    index: &SpanIndex,
    awaiting: Awaiting,
    parts: &[(Claim, Range<u64>)],
    chain: &[Waiter],
) -> Option<Box<Share>> {
    let (first, thread) = (parts[0].0, awaiting.wake?.thread);
    let task_of = |claim: &Claim| claim.holder.map(|holder| index.life(holder).unwrap_or(holder));
    if let Some(task) = task_of(&first) {
        let ranges: Vec<_> =
            parts.iter().map(|(claim, part)| waker_s_part(index, claim, part)).collect();
        // A task that came along at the end does not explain the wait.
        let covered_ns: u64 = ranges.iter().map(length).sum();
        (covered_ns * 2 >= parts.iter().map(|(_, part)| length(part)).sum()).then_some(())?;
        let mut tasks = parts.iter().map(|(claim, _)| task_of(claim).unwrap_or(task));
        return activity(index, &ranges, &[chain, &[Waiter::Task(task)]].concat(), |range| {
            let claims =
                divide(index, &Work::within(index, tasks.next().unwrap_or(task), range.clone()));
            claims.into_iter().map(|(claim, part)| (claim, overlap(&part, range))).collect()
        });
    }
    // A worker serves many tasks, so only another thread's time is that of the waker.
    let is_worker = index.workers(thread.pid).contains(&thread)
        || awaiting.wake?.stacks.first().is_none_or(|stack| stack.is_in_executor);
    let is_own_thread = awaiting.primitive == BLOCKING_TASK || !is_worker;
    (is_own_thread && !matches!(first.cause, Cause::Timer | Cause::Io)).then_some(())?;
    let is_same =
        |claim: &Claim| claim.awaiting.and_then(|it| it.wake).is_some_and(|it| it.thread == thread);
    let ranges: Vec<_> = parts.iter().filter(|it| is_same(&it.0)).map(|it| it.1.clone()).collect();
    let chain = [chain, &[Waiter::Thread(thread)]].concat();
    activity(index, &ranges, &chain, |range| divide_thread(index, thread, range))
}

/// For a wake-up outside any span: the span that ended just before it, with the others of its name that
/// ended during `wait`. Such is the only trace of a queue's consumer that nobody watches.
fn spans_just_before(index: &SpanIndex, wake: &TaskEvent, wait: &Range<u64>) -> Option<Activity> {
    let last = index.last_ended_before(wake)?;
    (!index.is_watcher(last) && index.ran_between(last, wake) < JUST_BEFORE_NS).then_some(())?;
    let is_alike = |slice: &usize| {
        let span = index.span(*slice);
        (span.name, span.thread.pid) == (index.span(last).name, wake.thread.pid)
            && index.life(*slice).is_none_or(|life| life == *slice)
            && (wait.start..=wait.end).contains(&span.end)
    };
    let alike =
        (0..index.slices.len()).filter(is_alike).map(|slice| overlap_ns(&index.range(slice), wait));
    let (count, duration_ns) =
        alike.fold((0, 0), |(count, sum), ns| (count + 1, ns.saturating_add(sum)));
    (count > 0).then(|| Activity {
        name: index.name(last),
        place: index.place(wake.thread),
        count,
        duration_ns,
    })
}
