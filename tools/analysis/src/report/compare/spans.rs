//! Pairs the rows of spans of two reports.

use super::quantiles::{Verdict, growth_percent, judge};
use crate::report::contents::{Report, RowName, SpanSummary};
use fxtrace_format::conventions::WAIT_SPAN;
use serde::Serialize;
use std::collections::BTreeMap;

/// One row of spans in both traces.
#[derive(Debug, Serialize)]
pub struct Change<'a> {
    /// The name.
    pub name: &'a str,
    /// That of the median, unless the tail clearly changed and the median is no slower.
    pub verdict: Verdict,
    /// What the difference of the medians amounts to.
    pub p50_verdict: Verdict,
    /// The same for the 99th percentiles.
    pub p99_verdict: Verdict,
    /// How much the median grew.
    pub percent: Option<f64>,
    /// How much the 99th percentile grew.
    pub p99_percent: Option<f64>,
    /// Its figures in the baseline.
    pub baseline: Option<&'a SpanSummary>,
    /// Its figures in the new trace.
    pub new: Option<&'a SpanSummary>,
}

impl Change<'_> {
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.baseline.into_iter().chain(self.new).any(|span| span.is_called(name))
    }

    /// The size of the change that the verdict rests on.
    fn size(&self) -> f64 {
        let percent =
            if self.verdict == self.p50_verdict { self.percent } else { self.p99_percent };
        percent.map_or(0.0, f64::abs)
    }
}

/// Worst first.
pub(super) fn changes<'a>(
    new: &'a Report,
    baseline: &'a Report,
    limit_percent: f64,
) -> Vec<Change<'a>> {
    let changes = pairs(baseline, new).into_iter().map(|[baseline, new]| {
        let [p50_verdict, p99_verdict] = match (baseline, new) {
            (Some(baseline), Some(new)) => judge(baseline, new, limit_percent),
            (None, _) => [Verdict::New; 2],
            (_, None) => [Verdict::Gone; 2],
        };
        let growth = |figure: fn(&SpanSummary) -> u64| {
            baseline.zip(new).map(|(baseline, new)| growth_percent(figure(baseline), figure(new)))
        };
        Change {
            name: new.or(baseline).map_or("", |span| &span.name),
            verdict: if p99_verdict < Verdict::Noisy {
                p99_verdict.min(p50_verdict)
            } else {
                p50_verdict
            },
            p50_verdict,
            p99_verdict,
            percent: growth(|span| span.p50_ns),
            p99_percent: growth(|span| span.p99_ns),
            baseline,
            new,
        }
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by(|one, other| {
        one.verdict.cmp(&other.verdict).then(other.size().total_cmp(&one.size()))
    });
    changes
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
