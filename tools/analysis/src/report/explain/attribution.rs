//! Hands out some time to causes, each moment to the first cause that claims it.

use super::claims::{Claim, divide_thread};
use super::entries::KeptWait;
use super::explanation::{BlockedOn, Cause, Link, OtherSide, Share, Stretch};
use super::index::SpanIndex;
use super::other_side::other_side;
use crate::functions::function_of;
use crate::names::Name;
use crate::ranges::{length, overlap};
use crate::waits::is_standard_library;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Frame, Module, Stack, WaitCause};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// How many threads are followed, each waiting for the next.
const MAX_CHAIN: usize = 4;
/// The other side is looked for in only this many of the longest shares, and waits of each share.
const MAX_FOLLOWED_SHARES: usize = 10;
const MAX_FOLLOWED_WAITS: usize = 20;

/// Claims with equal keys make one share.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    cause: Cause,
    link: Link,
    span: Name,
    pid: u64,
    wait: Option<&'a WaitCause>,
    waiting_function: Option<(&'a str, &'a Module)>,
}

struct ClaimedTime<'a> {
    claim: Claim<'a>,
    duration_ns: u64,
    ranges: Vec<Range<u64>>,
    samples: Vec<&'a Stack>,
    /// Each with the part of it that was claimed.
    waits: Vec<(&'a KeptWait, Range<u64>)>,
}

pub(super) struct Attribution<'a> {
    index: &'a SpanIndex,
    /// The start and end of each stretch that nothing has claimed.
    unclaimed: BTreeMap<u64, u64>,
    claimed: FxHashMap<Key<'a>, ClaimedTime<'a>>,
}

impl<'a> Attribution<'a> {
    /// The `ranges` to hand out must not overlap.
    pub fn new(index: &'a SpanIndex, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let unclaimed = ranges.into_iter().map(|range| (range.start, range.end)).collect();
        Self { index, unclaimed, claimed: FxHashMap::default() }
    }

    pub fn last_unclaimed_before(&self, time: u64) -> Option<Range<u64>> {
        self.unclaimed.range(..time).next_back().map(|(start, end)| *start..*end)
    }

    pub fn claim(&mut self, claim: Claim<'a>, range: &Range<u64>) {
        while let Some(Range { start, end }) = self.last_unclaimed_before(range.end)
            && let taken = overlap(&(start..end), range)
            && !taken.is_empty()
        {
            self.unclaimed.remove(&start);
            let rest = [(start, taken.start), (taken.end, end)];
            self.unclaimed.extend(rest.into_iter().filter(|(start, end)| start < end));
            let Claim { cause, link, span, thread, wait } = claim;
            let frame = wait.and_then(|kept| kept.site.own_frame());
            let key = Key {
                cause,
                link,
                span,
                pid: thread.pid,
                wait: wait.map(|kept| &*kept.wait.cause),
                waiting_function: frame.map(|frame| (frame.function.as_str(), &*frame.module)),
            };
            let empty = ClaimedTime {
                claim,
                duration_ns: 0,
                ranges: Vec::new(),
                samples: Vec::new(),
                waits: Vec::new(),
            };
            let claimed = self.claimed.entry(key).or_insert(empty);
            claimed.duration_ns += length(&taken);
            claimed.ranges.push(taken.clone());
            if let Some(kept) = wait {
                claimed.waits.push((kept, taken));
            } else if matches!(cause, Cause::Computing | Cause::Inside | Cause::WorkerHeld) {
                claimed.samples.extend(self.index.samples_in(thread, &taken));
            }
        }
    }

    /// The main cause comes first. `chain` has the threads that wait for the thread whose time this is.
    pub fn into_shares(self, chain: &[Thread]) -> Vec<(Share, Vec<Range<u64>>)> {
        let (index, mut by_cause) = (self.index, FxHashMap::<(Cause, Link), u64>::default());
        let mut all: Vec<_> = self.claimed.into_values().collect();
        for ClaimedTime { claim, duration_ns, .. } in &all {
            *by_cause.entry((claim.cause, claim.link)).or_default() += duration_ns;
        }
        all.sort_by_key(|it| (Reverse(it.duration_ns), it.claim.span, it.claim.thread));
        // Only the main share of another thread's time is reported.
        let followed = if chain.is_empty() { MAX_FOLLOWED_SHARES } else { 1 };
        let shares = all.into_iter().enumerate().map(|(rank, claimed)| {
            let ClaimedTime { claim, duration_ns, ranges, samples, waits } = claimed;
            let share = Share {
                cause: claim.cause,
                link: claim.link,
                span: index.outline.names.text(claim.span),
                place: index.place(claim.thread),
                duration_ns,
                function: main_function(samples),
                wait: blocked_on(index, waits, (rank < followed).then_some(chain)),
            };
            (share, ranges)
        });
        let mut shares: Vec<_> = shares.collect();
        if chain.is_empty() {
            shares.sort_by_key(|(share, _)| {
                (Reverse(by_cause[&(share.cause, share.link)]), share.cause, share.link)
            });
        }
        shares
    }
}

/// Puts the time of `shares` in order, counted from `start`.
pub(super) fn stretches(shares: &[(Share, Vec<Range<u64>>)], start: u64) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    for (share, (Share { cause, .. }, ranges)) in shares.iter().enumerate() {
        let offsets = ranges.iter().map(|range| (range.start - start, range.end - start));
        stretches.extend(offsets.map(|(start_ns, end_ns)| Stretch {
            start_ns,
            end_ns,
            cause: *cause,
            share,
        }));
    }
    stretches.sort_by_key(|stretch| stretch.start_ns);
    stretches.dedup_by(|next, kept| {
        kept.end_ns = if next.share == kept.share { next.end_ns } else { kept.end_ns };
        next.share == kept.share
    });
    stretches
}

/// Describes the longest of `waits`. Given a `chain`, also says what its other side did meanwhile.
fn blocked_on(
    index: &SpanIndex,
    mut waits: Vec<(&KeptWait, Range<u64>)>,
    chain: Option<&[Thread]>,
) -> Option<BlockedOn> {
    waits.sort_by_key(|(_, range)| Reverse(length(range)));
    waits.truncate(MAX_FOLLOWED_WAITS);
    let longest = waits.first()?.0;
    let other_side = chain.and_then(|chain| {
        let side @ (relation, thread) = other_side(index, longest)?;
        let chain = [chain, &[longest.thread]].concat();
        waits.retain(|(kept, _)| other_side(index, kept) == Some(side));
        let mut attribution = Attribution::new(index, waits.iter().map(|(_, range)| range.clone()));
        // A chain that comes back to one of its threads is a deadlock.
        if chain.len() <= MAX_CHAIN && !chain.contains(&thread) {
            let claims = waits.iter().flat_map(|(_, range)| divide_thread(index, thread, range));
            claims.for_each(|(claim, range)| attribution.claim(claim, &range));
        }
        let is_known = |share: &Share| {
            share.cause != Cause::Inside || !share.span.is_empty() || share.function.is_some()
        };
        let activity =
            attribution.into_shares(&chain).into_iter().next().map(|it| it.0).filter(is_known);
        Some(OtherSide { relation, place: index.place(thread), activity: activity.map(Box::new) })
    });
    Some(BlockedOn { detail: longest.site.detail(&longest.wait.cause), other_side })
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
        if !is_standard_library(frame) {
            main = Some(function.into_owned());
        }
    }
    main
}
