//! What got slower between two traces, judged by each span name's median.

use super::contents::{Report, RowName, SpanSummary, no_such_span};
use crate::error::Result;
use fxtrace_format::conventions::WAIT_SPAN;
use serde::Serialize;
use std::collections::BTreeMap;

/// With fewer instances on either side, a median says too little to fail a check.
pub const MIN_INSTANCES: u64 = 5;
/// A smaller difference is within what clocks and tracing itself vary by.
const MIN_DIFFERENCE_NS: u64 = 100;

/// What a difference between two medians amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// By more than the limit, and by more than chance would explain.
    Slower,
    /// The reverse of [`Self::Slower`].
    Faster,
    /// Past the limit, but the instances vary so much that it may be chance.
    Noisy,
    /// Within the limit.
    Same,
    /// There are fewer than [`MIN_INSTANCES`] on a side.
    TooFew,
    /// Only the new trace has it.
    New,
    /// Only the baseline has it.
    Gone,
}

/// One span name in both traces.
#[derive(Debug, Serialize)]
pub struct Change<'a> {
    /// The name.
    pub name: &'a str,
    /// What the difference amounts to.
    pub verdict: Verdict,
    /// How much the median grew.
    pub percent: Option<f64>,
    /// Its figures in the baseline.
    pub baseline: Option<&'a SpanSummary>,
    /// Its figures in the new trace.
    pub new: Option<&'a SpanSummary>,
}

impl Change<'_> {
    fn sides(&self) -> impl Iterator<Item = &SpanSummary> {
        self.baseline.into_iter().chain(self.new)
    }
}

/// The span names of two traces, side by side.
#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    /// Each name's change, worst first.
    pub changes: Vec<Change<'a>>,
    /// A smaller change of a median counts as none.
    pub limit_percent: f64,
    /// How many names are [`Verdict::Slower`].
    pub slower: usize,
    /// How many names have enough instances in both traces to be compared.
    #[serde(skip)]
    pub judged: usize,
}

impl<'a> Comparison<'a> {
    /// Compares every span name, or `only` one.
    pub fn new(
        new: &'a Report,
        baseline: &'a Report,
        limit_percent: f64,
        only: Option<&str>,
    ) -> Result<Self> {
        let mut changes = changes(new, baseline, limit_percent);
        changes.retain(|change| {
            only.is_none_or(|name| change.sides().any(|span| span.is_called(name)))
        });
        if let (Some(name), []) = (only, &changes[..]) {
            return Err(no_such_span(name, &new.trace.scan.name, &new.spans));
        }
        let slower = changes.iter().filter(|change| change.verdict == Verdict::Slower).count();
        let judged = changes.iter().filter(|change| change.verdict <= Verdict::Same).count();
        Ok(Self { changes, limit_percent, slower, judged })
    }
}

/// Pairs the rows of one name and group. Programs tell them apart only where a trace has several with
/// that name, so that a renamed binary is still compared with its baseline.
fn pairs<'a>(baseline: &'a Report, new: &'a Report) -> Vec<[Option<&'a SpanSummary>; 2]> {
    let mut by_name = BTreeMap::<RowName, [Vec<&SpanSummary>; 2]>::new();
    for (side, report) in [baseline, new].into_iter().enumerate() {
        for span in report.spans.iter().filter(|span| span.count > 0 && span.name != WAIT_SPAN) {
            by_name.entry(span.identity().0).or_default()[side].push(span);
        }
    }
    let pairs = by_name.into_values().flat_map(|sides| {
        let is_ambiguous = sides.iter().any(|rows| rows.len() > 1);
        let mut by_program = BTreeMap::<_, [Option<&SpanSummary>; 2]>::new();
        for (side, rows) in sides.into_iter().enumerate() {
            for span in rows {
                by_program.entry(span.identity().1.filter(|_| is_ambiguous)).or_default()[side] =
                    Some(span);
            }
        }
        by_program.into_values()
    });
    pairs.collect()
}

fn changes<'a>(new: &'a Report, baseline: &'a Report, limit_percent: f64) -> Vec<Change<'a>> {
    let changes = pairs(baseline, new).into_iter().map(|[baseline, new]| {
        let name = new.or(baseline).map_or("", |span| &span.name);
        let percent = baseline.zip(new).map(|(baseline, new)| growth_percent(baseline, new));
        let verdict = match (baseline, new) {
            (Some(baseline), Some(new)) => judge(baseline, new, limit_percent),
            (None, _) => Verdict::New,
            (_, None) => Verdict::Gone,
        };
        Change { name, verdict, percent, baseline, new }
    });
    let mut changes: Vec<_> = changes.collect();
    let size = |change: &Change| change.percent.map_or(0.0, f64::abs);
    changes.sort_by(|one, other| {
        one.verdict
            .cmp(&other.verdict)
            .then(size(other).total_cmp(&size(one)))
            .then(one.name.cmp(other.name))
    });
    changes
}

fn growth_percent(from: &SpanSummary, to: &SpanSummary) -> f64 {
    (to.p50_ns as f64 - from.p50_ns as f64) / from.p50_ns.max(1) as f64 * 100.0
}

fn judge(baseline: &SpanSummary, new: &SpanSummary, limit_percent: f64) -> Verdict {
    if baseline.count.min(new.count) < MIN_INSTANCES {
        return Verdict::TooFew;
    }
    let (verdict, fast, slow) = match new.p50_ns > baseline.p50_ns {
        true => (Verdict::Slower, baseline, new),
        false => (Verdict::Faster, new, baseline),
    };
    if growth_percent(fast, slow) <= limit_percent || slow.p50_ns - fast.p50_ns < MIN_DIFFERENCE_NS
    {
        return Verdict::Same;
    }
    // Each median must lie outside the other's range. Asking the ranges not to overlap would let one
    // outlier hide a slowdown in a short run, where a range reaches the maximum.
    let is_clear = fast.p50_ns < slow.p50_range_ns[0] && slow.p50_ns > fast.p50_range_ns[1];
    if is_clear { verdict } else { Verdict::Noisy }
}
