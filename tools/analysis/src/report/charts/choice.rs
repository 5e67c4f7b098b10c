//! Which spans to explain when the user has named none.
//!
//! The longest spans of a trace are often `main`, or one slow request followed by each of its children.
//! So spans that stand out from their own row come first, and a child is passed over for its parent.

use super::latency::Latency;
use crate::names::Name;
use crate::ranges::overlap_ns;
use crate::report::contents::{Overview, SpanSummary};
use crate::timeline::Span;
use fxtrace_format::conventions::wakeups::{REQUEST_SPAN, WATCH_SPAN};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A row with fewer spans has no typical duration.
const MIN_INSTANCES: u64 = 5;
/// A span stands out if it takes this many times its row's median.
const OUTLIER_FACTOR: u64 = 3;
/// An outlier is minor if it is less than this part as far above its median as the worst is.
const MINOR_FRACTION: u64 = 4;
const MAX_CANDIDATES: usize = 1000;
const MAX_CHOSEN: usize = 20;
/// An explanation keeps all that overlaps its span. Past about this much of a trace, all lose detail.
const MAX_COVERED_BYTES: f64 = 64e6;

struct Candidate<'a> {
    span: Span,
    row: &'a SpanSummary,
    rank: usize,
    is_nested: bool,
    /// Its time beyond the median, if it stands out.
    excess_ns: Option<u64>,
}

/// Whether a span that took `duration_ns` is much slower than is typical of its `row`.
pub fn stands_out(duration_ns: u64, row: &SpanSummary) -> bool {
    row.count >= MIN_INSTANCES && duration_ns >= row.p50_ns.saturating_mul(OUTLIER_FACTOR).max(1)
}

/// The most telling first, each with whether it stands out.
pub fn choose(rows: &[SpanSummary], latencies: &[Latency], trace: &Overview) -> Vec<(Span, bool)> {
    let mut candidates = candidates(rows, latencies);
    let worst_ns = candidates.iter().filter_map(|it| it.excess_ns).max().unwrap_or(0);
    let is_major =
        |it: &Candidate| it.excess_ns.is_some_and(|excess| excess >= worst_ns / MINOR_FRACTION);
    candidates.retain(|it| is_major(it) || (it.rank == 0 && (!it.is_nested || it.has_fields())));
    candidates
        .sort_by_key(|it| Reverse((is_major(it), it.excess_ns.unwrap_or(it.span.duration()))));
    candidates.truncate(MAX_CANDIDATES);
    let bytes_per_ns = trace.scan.bytes as f64 / trace.duration_ns.max(1) as f64;
    let mut covered_bytes = 0.0;
    let fits = |it: &&Candidate| {
        let bytes = it.span.duration() as f64 * bytes_per_ns;
        let fits = covered_bytes == 0.0 || covered_bytes + bytes <= MAX_COVERED_BYTES;
        covered_bytes += if fits { bytes } else { 0.0 };
        fits
    };
    let distinct =
        candidates.iter().filter(|it| !candidates.iter().any(|other| other.replaces(it)));
    distinct.filter(fits).take(MAX_CHOSEN).map(|it| (it.span, it.excess_ns.is_some())).collect()
}

/// Each row's slowest, apart from those that may be inside a request of their program.
fn candidates<'a>(rows: &'a [SpanSummary], latencies: &[Latency]) -> Vec<Candidate<'a>> {
    let mut longest_request = FxHashMap::<_, u64>::default();
    for (row, latency) in rows.iter().zip(latencies).filter(|(_, it)| it.outermost >= MIN_INSTANCES)
    {
        let longest_ns = longest_request.entry(&row.program).or_default();
        *longest_ns =
            latency.slowest.iter().map(|(span, _)| span.duration()).fold(*longest_ns, u64::max);
    }
    let all = rows.iter().zip(latencies).flat_map(|(row, latency)| {
        latency.slowest.iter().enumerate().map(move |(rank, &(span, is_nested))| {
            let excess_ns = stands_out(span.duration(), row).then(|| span.duration() - row.p50_ns);
            Candidate { span, row, rank, is_nested, excess_ns }
        })
    });
    let is_part = |it: &Candidate| {
        it.is_nested
            && !it.has_fields()
            && longest_request.get(&it.row.program) >= Some(&most_of(&it.span))
    };
    all.filter(|it| it.span.name != Name::WAIT_SPAN && !is_part(it)).collect()
}

/// A child may outlast its parent a little, as a request's span does the future that answers the request.
fn most_of(span: &Span) -> u64 {
    span.duration() - span.duration() / 10
}

impl Candidate<'_> {
    /// Whether a field picks its row, as a route does for a request.
    fn has_fields(&self) -> bool {
        !self.row.group.is_empty() || self.row.declared_name.is_some()
    }

    fn is_watcher(&self) -> bool {
        [REQUEST_SPAN, WATCH_SPAN].contains(&self.row.name.as_str())
    }

    fn contains(&self, inner: &Self) -> bool {
        let (outer, span) = (&self.span, &inner.span);
        inner.is_nested
            && outer.thread.pid == span.thread.pid
            && overlap_ns(&outer.range(), &span.range()) >= most_of(span).max(1)
            && (!self.is_nested || outer.duration() > span.duration())
            // Spans of one name, such as the requests of two routes, run beside each other.
            && outer.name != span.name
    }

    /// Whether this one's explanation makes that of `other` needless.
    fn replaces(&self, other: &Self) -> bool {
        let fills = |inner: &Self, outer: &Self| inner.span.duration() >= outer.span.duration() / 2;
        // A watcher's row mixes all routes, so the request inside it says more.
        match (self.is_watcher() && other.has_fields(), other.is_watcher() && self.has_fields()) {
            (true, _) => false,
            (_, true) => other.contains(self) && fills(self, other),
            _ => self.contains(other) && (self.excess_ns.is_some() || fills(other, self)),
        }
    }
}
