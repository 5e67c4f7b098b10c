//! Lists the possible causes of each moment of a span's life, best first.
//!
//! Several things can be true at once: a thread sleeps while the helper that it called computes. So
//! causes claim time in order of how much they explain, and each gets what is still unclaimed.

use super::claims::{Awaiting, Claim, Claims, divide_slice};
use super::explanation::{Cause, Link};
use super::gaps::{Gap, gaps};
use super::index::SpanIndex;
use super::primitives::{BLOCKING_TASK, SPAWNED_TASK};
use super::wakeups::TaskEvent;
use super::work::Work;
use super::{requests, workers};
use crate::ranges::{length, overlap, overlap_ns};
use std::cmp::Reverse;
use std::ops::Range;

/// How many processes are followed, each called by the one before.
const MAX_CALLS: usize = 8;
/// How many tasks are passed over that only queued for the same lock.
const MAX_QUEUED: usize = 500;
/// Running for less than this, a worker has had no time to start another task and end it.
const AT_ONCE_NS: u64 = 10_000;

pub(super) fn divide<'a>(index: &'a SpanIndex, work: &Work) -> Claims<'a> {
    Division { index, work, calls: 0 }.claims()
}

struct Division<'a, 'w> {
    index: &'a SpanIndex,
    work: &'w Work,
    /// How many calls into other processes have led here.
    calls: usize,
}

/// What a task's gaps claim.
#[derive(Default)]
struct GapClaims<'a> {
    /// The wake-up says all that there is to say.
    settled: Claims<'a>,
    /// Work that the span started may say more.
    open: Claims<'a>,
}

impl<'a> Division<'a, '_> {
    fn claims(&self) -> Claims<'a> {
        let Self { index, work, .. } = *self;
        let GapClaims { settled: mut claims, open } = self.gap_claims(work.jobs[0].slice);
        claims.extend(self.running_claims());
        let mut tasks: Vec<_> =
            work.jobs.iter().filter(|job| job.is_awaited && job.link == Link::Task).collect();
        tasks.sort_by_key(|job| Reverse(index.range(job.slice).end));
        for job in tasks {
            let GapClaims { settled, open } = self.gap_claims(job.slice);
            claims.extend(linked(settled.into_iter().chain(open), Link::Task, &work.window));
        }
        claims.extend(open);
        let mut waiting = work.async_spans.clone();
        waiting.retain(|life| {
            index.range(*life).end <= work.window.end && !index.is_own_watcher(*life)
        });
        waiting.sort_by_key(|life| length(&index.range(*life)));
        let waiting = waiting.into_iter().chain([work.jobs[0].slice]);
        claims.extend(
            waiting
                .map(|life| (Claim::new(index, Cause::Idle, Link::Own, life), index.range(life))),
        );
        claims
    }

    /// What the threads did for the span.
    fn running_claims(&self) -> impl Iterator<Item = (Claim<'a>, Range<u64>)> {
        let Self { index, work, .. } = *self;
        let mut claims: Vec<_> = work
            .awaited_pieces()
            .flat_map(|(job, piece)| {
                let claims = divide_slice(index, job.link, piece).into_iter();
                claims.map(|(claim, range)| (job.distance, claim, range))
            })
            .collect();
        let queues = work.jobs.iter().filter(|job| job.is_awaited && !job.queued.is_empty());
        claims.extend(queues.map(|job| {
            (
                job.distance,
                Claim::new(index, Cause::Queued, job.link, job.slice),
                job.queued.clone(),
            )
        }));
        // A running thread is making the progress. Among waiting threads, the one furthest from the
        // span holds up the others.
        claims.sort_by_key(|(distance, claim, _)| match claim.cause {
            Cause::Tracing => (0, *distance),
            Cause::Computing => (1, *distance),
            _ => (2, usize::MAX - distance),
        });
        claims.into_iter().map(|(_, claim, range)| (claim, range))
    }

    fn gap_claims(&self, life: usize) -> GapClaims<'a> {
        let (index, mut claims) = (self.index, GapClaims::default());
        for gap in gaps(index, life, &self.work.window) {
            let cause = gap.primitive().cause;
            let Some(ready_at) = gap.ready_at else {
                claims.open.extend(self.downstream(life, &gap, &gap.range).0);
                continue;
            };
            // A task that yields is ready all along, although tokio wakes it only later.
            let ready_at = if cause == Cause::Ready { gap.range.start } else { ready_at };
            claims.settled.extend(workers::ready(index, &gap, &(ready_at..gap.range.end)));
            if ready_at > gap.range.start {
                self.claim_wait(life, &gap, &mut claims);
            }
        }
        claims
    }

    /// Claims the part of `gap` in which the task was not ready.
    fn claim_wait(&self, life: usize, gap: &Gap<'a>, claims: &mut GapClaims<'a>) {
        let (index, range, claim) = (self.index, gap.not_ready(), self.wait_claim(gap));
        let is_flow =
            |link, slice| link == Link::Flow && overlap_ns(&index.range(slice), &range) > 0;
        let is_settled = match claim.cause {
            Cause::Timer | Cause::Lock => true,
            _ if self
                .work
                .jobs
                .iter()
                .any(|job| job.is_awaited && is_flow(job.link, job.slice)) =>
            {
                false
            }
            cause => {
                cause == Cause::Io || claim.holder.is_some() || gap.primitive() == BLOCKING_TASK
            }
        };
        let list = if is_settled { &mut claims.settled } else { &mut claims.open };
        if claim.cause == Cause::Lock {
            list.extend(self.behind_queue(gap, claim));
        } else if matches!(claim.cause, Cause::Io | Cause::Awaiting) && claim.holder.is_none() {
            let (called, between) = self.downstream(life, gap, &range);
            list.extend(called);
            if let Some(wake) = gap.wake.filter(|_| claim.cause == Cause::Io) {
                let unnoticed =
                    between.iter().flat_map(|part| workers::unnoticed(index, wake.thread, part));
                list.extend(
                    unnoticed
                        .map(|(held, part)| (Claim { awaiting: claim.awaiting, ..held }, part)),
                );
            }
        }
        list.push((claim, range));
    }

    fn wait_claim(&self, gap: &Gap<'a>) -> Claim<'a> {
        let (index, primitive) = (self.index, gap.primitive());
        let holder = gap.wake.and_then(|wake| match primitive.cause {
            Cause::Timer | Cause::Io => None,
            _ if primitive == SPAWNED_TASK => self.joined_task(wake),
            _ => self.waking_task(wake),
        });
        let awaiting = Awaiting { primitive, site: gap.site(), sites: gap.sites, wake: gap.wake };
        let claim = Claim::new(index, primitive.cause, Link::Own, gap.span);
        Claim { awaiting: Some(awaiting), holder, ..claim }
    }

    /// The outermost slice around `wake` that is not also around the span.
    fn waking_task(&self, wake: &TaskEvent) -> Option<usize> {
        let own = self.index.span(self.work.jobs[0].slice).id;
        let around =
            self.index.ancestry(wake.slice?).take_while(|slice| !self.work.is_inside(*slice));
        around.last().filter(|slice| self.index.span(*slice).id != own)
    }

    /// An executor wakes a task's joiner after the task's last poll, and before it does anything else.
    fn joined_task(&self, wake: &TaskEvent) -> Option<usize> {
        let last = self.index.last_ended_before(wake)?;
        (self.work.includes(last) || self.index.ran_between(last, wake) < AT_ONCE_NS)
            .then_some(last)
    }

    /// A lock passes from one waiter to the next. The time for which the task that released it had itself
    /// queued at the same place belongs to the task that released it before.
    fn behind_queue(&self, gap: &Gap<'a>, own: Claim<'a>) -> Claims<'a> {
        let place = |gap: &Gap<'a>| {
            gap.site()?.own_frame().map(|frame| (&frame.function, &frame.file, frame.line))
        };
        let (mut claims, mut next) = (vec![(own, gap.not_ready())], 0);
        while let Some((claim, range)) = claims.get(next).filter(|_| next < MAX_QUEUED).cloned() {
            next += 1;
            let Some(life) = claim.holder.and_then(|holder| self.index.life(holder)) else {
                continue;
            };
            for earlier in gaps(self.index, life, &range) {
                let (ahead, part) =
                    (self.wait_claim(&earlier), overlap(&earlier.not_ready(), &range));
                let is_same_lock = ahead.cause == Cause::Lock
                    && place(gap).is_some()
                    && place(&earlier) == place(gap);
                if is_same_lock && ahead.holder.is_some() && !part.is_empty() {
                    let awaiting = own.awaiting.map(|own| Awaiting { wake: earlier.wake, ..own });
                    claims.push((Claim { holder: ahead.holder, awaiting, ..own }, part));
                }
            }
        }
        claims.reverse();
        claims
    }

    /// What other processes did for the same request in `range`, and the parts of `range` around that.
    fn downstream(
        &self,
        life: usize,
        gap: &Gap,
        range: &Range<u64>,
    ) -> (Claims<'a>, Vec<Range<u64>>) {
        let (index, mut claims, mut between, mut until) =
            (self.index, Vec::new(), Vec::new(), range.end);
        let poll = gap.previous.or(gap.next).filter(|_| self.calls < MAX_CALLS);
        for called in poll
            .map(|poll| requests::downstream(index, poll, &index.range(life), range))
            .unwrap_or_default()
        {
            let part = overlap(&index.range(called), &(range.start..until));
            let work = Work::within(index, called, part.clone());
            let inner = Division { index, work: &work, calls: self.calls + 1 };
            claims.extend(linked(inner.claims(), Link::Trace, &part));
            between.push(part.end..until);
            until = part.start.min(until);
            // A request that no worker there is free to read has no span yet.
            let (before, thread) = (range.start..until, index.thread(called));
            claims.extend(linked(workers::unnoticed(index, thread, &before), Link::Trace, &before));
        }
        between.push(range.start..until);
        between.retain(|part| !part.is_empty());
        (claims, between)
    }
}

/// The parts of `claims` in `range`, as work that is tied to the span by `link`.
fn linked<'a>(
    claims: impl IntoIterator<Item = (Claim<'a>, Range<u64>)>,
    link: Link,
    range: &Range<u64>,
) -> impl Iterator<Item = (Claim<'a>, Range<u64>)> {
    claims.into_iter().map(move |(claim, part)| {
        (Claim { link: link.max(claim.link), ..claim }, overlap(&part, range))
    })
}
