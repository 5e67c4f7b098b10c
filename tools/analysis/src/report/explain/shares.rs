//! Gives each nanosecond of a span's life one cause.
//!
//! Several things can be true at once: a thread sleeps while the helper that it called computes. So
//! causes claim time in order of how much they explain, and each gets what is still unclaimed.

use super::excerpt::State;
use super::explanation::{Cause, CpuTime, Link, Share};
use super::index::SpanIndex;
use super::work::{Job, Piece, Work};
use crate::functions::function_of;
use crate::names::Name;
use crate::ranges::{length, overlap, overlap_ns};
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Frame, Stack};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A span holds a worker if that span alone fills a tenth of a gap between polls. A worker that runs
/// many short tasks would have polled the explained task too, had that task been ready.
const HOLDER_FRACTION: u64 = 10;
/// The standard libraries' functions say less than their callers do. Debug info may give an inlined
/// function no module, so its file counts too.
const LIBRARY_FUNCTIONS: [&str; 4] = ["core::", "std::", "alloc::", "__"];
const LIBRARY_FILES: [&str; 3] = ["/rustc/", "library/", "/usr/include/"];

pub(super) fn cpu_time(index: &SpanIndex, work: &Work) -> CpuTime {
    let mut time = CpuTime { between_polls_ns: length(&work.window), ..CpuTime::default() };
    for piece in &work.jobs[0].pieces {
        time.between_polls_ns = time.between_polls_ns.saturating_sub(length(&piece.range));
        for (range, state) in index.states_in(index.thread(piece.slice), &piece.range) {
            *match state {
                State::Running => &mut time.running_ns,
                State::Blocked => &mut time.blocked_ns,
                State::Preempted => &mut time.preempted_ns,
                State::Unknown => &mut time.unknown_ns,
            } += length(&range);
        }
    }
    time
}

pub(super) fn shares(index: &SpanIndex, work: &Work) -> Vec<Share> {
    let mut claims: Vec<_> =
        work.awaited_pieces().flat_map(|(job, piece)| claims_of(index, job, piece)).collect();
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
    let mut attribution = Attribution::new(index, &work.window);
    for (_, claim, range) in claims {
        attribution.claim(claim, &range);
    }
    for job in work.jobs.iter().filter(|job| job.is_awaited) {
        for (number, poll) in
            job.pieces.iter().enumerate().filter(|(_, piece)| index.span(piece.slice).id != 0)
        {
            attribution.claim_worker_delay(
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
    attribution.into_shares()
}

#[derive(Clone, Copy)]
struct Claim {
    cause: Cause,
    link: Link,
    span: Name,
    thread: Thread,
}

impl Claim {
    fn new(index: &SpanIndex, cause: Cause, link: Link, slice: usize) -> Self {
        Self { cause, link, span: index.span(slice).name, thread: index.thread(slice) }
    }
}

/// Divides a piece by its innermost span and its thread's state.
fn claims_of(index: &SpanIndex, job: &Job, piece: &Piece) -> Vec<(usize, Claim, Range<u64>)> {
    let mut claims = Vec::new();
    for slice in piece.descendants(index) {
        let whole = overlap(&index.range(slice), &piece.range);
        let children = index
            .touching(index.children.of(slice), &whole)
            .iter()
            .map(|child| index.range(*child));
        let mut since = whole.start;
        for child in children.chain(std::iter::once(whole.end..whole.end)) {
            let between = overlap(&(since..child.start), &whole);
            since = child.end;
            for (range, state) in index.states_in(index.thread(slice), &between) {
                let cause = match state {
                    _ if index.span(slice).name == Name::WAIT_SPAN => Cause::Tracing,
                    State::Running => Cause::Computing,
                    State::Blocked => Cause::Blocked,
                    State::Preempted => Cause::Preempted,
                    State::Unknown => Cause::Inside,
                };
                claims.push((job.distance, Claim::new(index, cause, job.link, slice), range));
            }
        }
    }
    claims
}

struct ClaimedTime<'a> {
    claim: Claim,
    duration_ns: u64,
    samples: Vec<&'a Stack>,
}

struct Attribution<'a> {
    index: &'a SpanIndex,
    /// The start and end of each stretch that nothing has claimed.
    unclaimed: BTreeMap<u64, u64>,
    claimed: FxHashMap<(Cause, Link, Name, u64), ClaimedTime<'a>>,
}

impl<'a> Attribution<'a> {
    fn new(index: &'a SpanIndex, window: &Range<u64>) -> Self {
        Self {
            index,
            unclaimed: BTreeMap::from([(window.start, window.end)]),
            claimed: FxHashMap::default(),
        }
    }

    fn claim(&mut self, claim: Claim, range: &Range<u64>) {
        while let Some((&start, &end)) = self.unclaimed.range(..range.end).next_back()
            && let taken = overlap(&(start..end), range)
            && !taken.is_empty()
        {
            self.unclaimed.remove(&start);
            self.unclaimed.extend(
                [(start, taken.start), (taken.end, end)]
                    .into_iter()
                    .filter(|(start, end)| start < end),
            );
            let key = (claim.cause, claim.link, claim.span, claim.thread.pid);
            let claimed = self.claimed.entry(key).or_insert(ClaimedTime {
                claim,
                duration_ns: 0,
                samples: Vec::new(),
            });
            claimed.duration_ns += length(&taken);
            if matches!(claim.cause, Cause::Computing | Cause::Inside | Cause::WorkerHeld) {
                claimed.samples.extend(self.index.samples_in(claim.thread, &taken));
            }
        }
    }

    /// Looks at what kept a worker from starting `poll` sooner. A trace does not say when a task was
    /// woken, so the evidence is a long span that ends just before the poll begins.
    fn claim_worker_delay(
        &mut self,
        work: &Work,
        link: Link,
        previous: Option<&Piece>,
        poll: &Piece,
    ) {
        let index = self.index;
        let last_unclaimed = self.unclaimed.range(..poll.range.start).next_back();
        let Some((&start, &end)) = last_unclaimed else { return };
        let gap = overlap(
            &(start..end),
            &(previous.map_or(0, |previous| previous.range.end)..poll.range.start),
        );
        if gap.is_empty() {
            return;
        }
        // A task that is woken on a held worker may be stolen by another in the end.
        for neighbour in [Some(poll), previous].into_iter().flatten() {
            let mut held_until = gap.end;
            for competitor in index.touching(index.competitors(neighbour.slice), &gap).iter().rev()
            {
                let (range, held_ns) =
                    (index.range(*competitor), overlap_ns(&index.range(*competitor), &gap));
                let is_long = held_ns > 0 && held_ns >= length(&gap) / HOLDER_FRACTION;
                let is_close = held_until.abs_diff(range.end) <= held_ns / 2;
                if is_long
                    && is_close
                    && !work.includes(*competitor)
                    && !work.is_inside(*competitor)
                {
                    self.claim_for_holder(link, *competitor, &overlap(&range, &gap));
                    held_until = range.start;
                }
            }
        }
        for (range, state) in index.states_in(index.thread(poll.slice), &gap).into_iter().rev() {
            match state {
                State::Preempted => {
                    self.claim(Claim::new(index, Cause::WorkerPreempted, link, poll.slice), &range)
                }
                // A worker that went to sleep had nothing ready to poll before that.
                State::Blocked => break,
                _ => {}
            }
        }
    }

    fn claim_for_holder(&mut self, link: Link, holder: usize, range: &Range<u64>) {
        for slice in (Piece { slice: holder, range: range.clone() }).descendants(self.index) {
            if self.index.span(slice).name == Name::WAIT_SPAN {
                let wait = overlap(&self.index.range(slice), range);
                self.claim(Claim::new(self.index, Cause::Tracing, link, slice), &wait);
            }
        }
        self.claim(Claim::new(self.index, Cause::WorkerHeld, link, holder), range);
    }

    fn into_shares(self) -> Vec<Share> {
        let mut by_cause = FxHashMap::<(Cause, Link), u64>::default();
        for ClaimedTime { claim, duration_ns, .. } in self.claimed.values() {
            *by_cause.entry((claim.cause, claim.link)).or_default() += duration_ns;
        }
        let shares =
            self.claimed.into_values().map(|ClaimedTime { claim, duration_ns, samples }| Share {
                cause: claim.cause,
                link: claim.link,
                span: self.index.outline.names.text(claim.span),
                place: self.index.place(claim.thread),
                duration_ns,
                function: main_function(samples),
            });
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by_cached_key(|share| {
            let cause = (share.cause, share.link);
            (Reverse(by_cause[&cause]), cause, Reverse(share.duration_ns), share.span.clone())
        });
        shares
    }
}

/// The deepest function, the standard library aside, on the path that most of the stacks share.
fn main_function(mut stacks: Vec<&Stack>) -> Option<String> {
    let (all, mut main) = (stacks.len(), None);
    for depth in 0.. {
        let mut counts = FxHashMap::<_, (usize, &Frame)>::default();
        for frame in stacks.iter().copied().filter_map(|stack| stack.get(depth)) {
            counts.entry((function_of(frame), &frame.module)).or_insert((0, frame)).0 += 1;
        }
        let Some(((function, module), (_, frame))) =
            counts.into_iter().find(|(_, (count, _))| count * 2 > all)
        else {
            break;
        };
        let is_same =
            |other: &Arc<Frame>| function_of(other) == function && other.module == *module;
        stacks.retain(|stack| stack.get(depth).is_some_and(is_same));
        let is_library = LIBRARY_FUNCTIONS
            .iter()
            .any(|prefix| function.trim_start_matches('<').starts_with(prefix))
            || LIBRARY_FILES.iter().any(|prefix| frame.file.starts_with(prefix));
        if !is_library {
            main = Some(function.into_owned());
        }
    }
    main
}
