//! Hands out some time to causes, each moment to the first cause that claims it.

use super::claims::Claim;
use super::explanation::{Cause, Link};
use super::index::SpanIndex;
use super::requests;
use crate::names::Name;
use crate::ranges::{length, overlap};
use fxtrace_format::stacks::{Module, WaitCause};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// Claims with equal keys make one share.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    cause: Cause,
    link: Link,
    span: Name,
    pid: u64,
    wait: Option<&'a WaitCause>,
    waiting_function: Option<(&'a str, &'a Module)>,
    awaited: Option<&'static str>,
    holder: Option<Rc<str>>,
}

/// The time of one share.
pub(super) struct ClaimedTime<'a> {
    pub duration_ns: u64,
    /// Longest first.
    pub parts: Vec<(Claim<'a>, Range<u64>)>,
}

impl<'a> ClaimedTime<'a> {
    pub fn claim(&self) -> Claim<'a> {
        self.parts[0].0
    }
}

/// Hands out `ranges`, which must not overlap. The cause with the most time comes first, and within a cause
/// the longest share.
pub(super) fn attribute<'a>(
    index: &'a SpanIndex,
    ranges: impl IntoIterator<Item = Range<u64>>,
    claims: impl IntoIterator<Item = (Claim<'a>, Range<u64>)>,
) -> Vec<ClaimedTime<'a>> {
    let ranges = ranges.into_iter().filter(|range| !range.is_empty());
    let mut unclaimed: BTreeMap<_, _> = ranges.map(|range| (range.start, range.end)).collect();
    let mut claimed = FxHashMap::<Key, ClaimedTime>::default();
    let mut by_cause = FxHashMap::<(Cause, Link), u64>::default();
    for (claim, range) in claims {
        while let Some((&start, &end)) = unclaimed.range(..range.end).next_back()
            && let taken = overlap(&(start..end), &range)
            && !taken.is_empty()
        {
            unclaimed.remove(&start);
            let rest = [(start, taken.start), (taken.end, end)];
            unclaimed.extend(rest.into_iter().filter(|(start, end)| start < end));
            *by_cause.entry((claim.cause, claim.link)).or_default() += length(&taken);
            let empty = ClaimedTime { duration_ns: 0, parts: Vec::new() };
            let time = claimed.entry(key(index, claim)).or_insert(empty);
            time.duration_ns += length(&taken);
            time.parts.push((claim, taken));
        }
    }
    let mut all: Vec<_> = claimed.into_values().collect();
    all.iter_mut().for_each(|time| time.parts.sort_by_key(|(_, part)| Reverse(length(part))));
    all.sort_by_key(|time| {
        let Claim { cause, link, span, thread, .. } = time.claim();
        (
            Reverse(by_cause[&(cause, link)]),
            cause,
            link,
            Reverse(time.duration_ns),
            span,
            thread,
            time.parts[0].1.start,
        )
    });
    all
}

fn key<'a>(index: &SpanIndex, claim: Claim<'a>) -> Key<'a> {
    let frame = claim.wait.and_then(|kept| kept.site.own_frame());
    Key {
        cause: claim.cause,
        link: claim.link,
        span: claim.span,
        pid: claim.thread.pid,
        wait: claim.wait.map(|kept| &*kept.wait.cause),
        waiting_function: frame.map(|frame| (frame.function.as_str(), &*frame.module)),
        awaited: claim.awaiting.map(|awaiting| awaiting.primitive.object),
        holder: claim.holder.map(|holder| requests::label(index, holder)),
    }
}
