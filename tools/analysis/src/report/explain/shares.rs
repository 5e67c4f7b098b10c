//! Gives each nanosecond of a span's life one cause.
//!
//! Several things can be true at once: a thread sleeps while the helper that it called computes. So
//! causes claim time in order of how much they explain, and each gets what is still unclaimed.

use super::attribution::Attribution;
use super::claims::{Claim, divide_slice};
use super::entries::State;
use super::explanation::{Cause, CpuTime, Link, Share};
use super::index::SpanIndex;
use super::work::{Piece, Work};
use crate::names::Name;
use crate::ranges::{length, overlap, overlap_ns};
use std::ops::Range;

/// A span holds a worker if that span alone fills a tenth of a gap between polls. A worker that runs
/// many short tasks would have polled the explained task too, had that task been ready.
const HOLDER_FRACTION: u64 = 10;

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

pub(super) fn shares(index: &SpanIndex, work: &Work) -> Vec<(Share, Vec<Range<u64>>)> {
    let mut claims: Vec<_> = work
        .awaited_pieces()
        .flat_map(|(job, piece)| {
            let claims = divide_slice(index, job.link, piece).into_iter();
            claims.map(|(claim, range)| (job.distance, claim, range))
        })
        .collect();
    let queues = work.jobs.iter().filter(|job| job.is_awaited && !job.queued.is_empty());
    claims.extend(queues.map(|job| {
        (job.distance, Claim::new(index, Cause::Queued, job.link, job.slice), job.queued.clone())
    }));
    // A running thread is making the progress. Among waiting threads, the one furthest from the
    // span holds up the others.
    claims.sort_by_key(|(distance, claim, _)| match claim.cause {
        Cause::Tracing => (0, *distance),
        Cause::Computing => (1, *distance),
        _ => (2, usize::MAX - distance),
    });
    let mut attribution = Attribution::new(index, [work.window.clone()]);
    for (_, claim, range) in claims {
        attribution.claim(claim, &range);
    }
    for job in work.jobs.iter().filter(|job| job.is_awaited) {
        for (number, poll) in
            job.pieces.iter().enumerate().filter(|(_, piece)| index.span(piece.slice).id != 0)
        {
            claim_worker_delay(
                &mut attribution,
                index,
                work,
                job.link,
                number.checked_sub(1).map(|previous| &job.pieces[previous]),
                poll,
            );
        }
    }
    let mut waiting = work.async_spans.clone();
    waiting.retain(|life| index.range(*life).end <= work.window.end);
    waiting.sort_by_key(|life| length(&index.range(*life)));
    for life in waiting.into_iter().chain([work.jobs[0].slice]) {
        attribution.claim(Claim::new(index, Cause::Idle, Link::Own, life), &index.range(life));
    }
    attribution.into_shares(&[])
}

/// Looks at what kept a worker from starting `poll` sooner. A trace does not say when a task was
/// woken, so the evidence is a long span that ends just before the poll begins.
fn claim_worker_delay<'a>(
    attribution: &mut Attribution<'a>,
    index: &'a SpanIndex,
    work: &Work,
    link: Link,
    previous: Option<&Piece>,
    poll: &Piece,
) {
    let Some(unclaimed) = attribution.last_unclaimed_before(poll.range.start) else { return };
    let gap =
        overlap(&unclaimed, &(previous.map_or(0, |previous| previous.range.end)..poll.range.start));
    if gap.is_empty() {
        return;
    }
    let holds = |range: &Range<u64>, held_until: u64| {
        let held_ns = overlap_ns(range, &gap);
        let is_long = held_ns > 0 && held_ns >= length(&gap) / HOLDER_FRACTION;
        is_long && held_until.abs_diff(range.end) <= held_ns / 2
    };
    // A task that is woken on a held worker may be stolen by another in the end.
    for neighbour in [Some(poll), previous].into_iter().flatten() {
        let mut held_until = gap.end;
        for competitor in index.touching(index.competitors(neighbour.slice), &gap).iter().rev() {
            let range = index.range(*competitor);
            if holds(&range, held_until)
                && !work.includes(*competitor)
                && !work.is_inside(*competitor)
            {
                claim_for_holder(attribution, index, link, *competitor, &overlap(&range, &gap));
                held_until = range.start;
            }
        }
        // A task without a span shows only by its wait.
        for kept in index.waits_in(index.thread(neighbour.slice), &gap).iter().rev() {
            if kept.site.is_in_task && holds(&kept.range, held_until) {
                let claim = Claim {
                    cause: Cause::WorkerHeld,
                    link,
                    span: Name::default(),
                    thread: kept.thread,
                    wait: Some(kept),
                };
                attribution.claim(claim, &overlap(&kept.range, &gap));
                held_until = kept.range.start;
            }
        }
    }
    for (range, state) in index.states_in(index.thread(poll.slice), &gap).into_iter().rev() {
        match state {
            State::Preempted => attribution
                .claim(Claim::new(index, Cause::WorkerPreempted, link, poll.slice), &range),
            // A worker that went to sleep had nothing ready to poll before that.
            State::Blocked => break,
            _ => {}
        }
    }
}

fn claim_for_holder<'a>(
    attribution: &mut Attribution<'a>,
    index: &'a SpanIndex,
    link: Link,
    holder: usize,
    range: &Range<u64>,
) {
    for slice in (Piece { slice: holder, range: range.clone() }).descendants(index) {
        if index.span(slice).name == Name::WAIT_SPAN {
            let wait = overlap(&index.range(slice), range);
            attribution.claim(Claim::new(index, Cause::Tracing, link, slice), &wait);
        }
    }
    let held = Claim::new(index, Cause::WorkerHeld, link, holder);
    for kept in index.waits_in(held.thread, range) {
        attribution.claim(Claim { wait: Some(kept), ..held }, &overlap(&kept.range, range));
    }
    attribution.claim(held, range);
}
