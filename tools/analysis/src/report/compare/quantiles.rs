//! Tells a change of a median or a tail from chance.

use crate::histogram::Histogram;
use crate::report::contents::SpanSummary;
use serde::Serialize;

/// With fewer instances on either side, a median says too little to fail a check.
pub const MIN_INSTANCES: u64 = 5;
/// A smaller difference of medians is within what clocks and tracing itself vary by.
const MIN_MEDIAN_DIFFERENCE_NS: u64 = 100;
/// A smaller difference of tails is within what an interrupt or a wake-up costs.
const MIN_TAIL_DIFFERENCE_NS: u64 = 100_000;
/// The normal distribution's 99% points.
pub(super) const Z_TWO_SIDED: f64 = 2.576;
const Z_ONE_SIDED: f64 = 2.326;

/// What a difference between two figures amounts to.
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

pub(super) fn growth_percent(from: u64, to: u64) -> f64 {
    (to as f64 - from as f64) / from.max(1) as f64 * 100.0
}

/// The verdicts on the median and on the 99th percentile.
pub(super) fn judge(baseline: &SpanSummary, new: &SpanSummary, limit_percent: f64) -> [Verdict; 2] {
    if baseline.count.min(new.count) < MIN_INSTANCES {
        return [Verdict::TooFew; 2];
    }
    let judge = |figure: fn(&SpanSummary) -> u64, min_ns, is_clear: fn(_, _, f64) -> bool| {
        let (verdict, fast, slow) = match figure(new) > figure(baseline) {
            true => (Verdict::Slower, baseline, new),
            false => (Verdict::Faster, new, baseline),
        };
        let (from, to) = (figure(fast), figure(slow));
        if growth_percent(from, to) <= limit_percent || to - from < min_ns {
            Verdict::Same
        } else if is_clear(fast, slow, limit_percent) {
            verdict
        } else {
            Verdict::Noisy
        }
    };
    [
        judge(|span| span.p50_ns, MIN_MEDIAN_DIFFERENCE_NS, medians_differ),
        judge(|span| span.p99_ns, MIN_TAIL_DIFFERENCE_NS, tails_differ),
    ]
}

/// Each median must lie outside the other's interval. Asking the intervals not to overlap would let one
/// outlier hide a slowdown in a short run, where an interval reaches the maximum.
fn medians_differ(fast: &SpanSummary, slow: &SpanSummary, _: f64) -> bool {
    let lowest = slow.durations.ranked(rank(&slow.durations, 0.5, -Z_TWO_SIDED).floor() as u64);
    let highest = fast.durations.ranked(rank(&fast.durations, 0.5, Z_TWO_SIDED).ceil() as u64 + 1);
    fast.p50_ns < lowest && slow.p50_ns > highest
}

/// The slower tail must pass the top of the other's interval by the limit, and more of its instances
/// must lie that high than chance would put there.
fn tails_differ(fast: &SpanSummary, slow: &SpanSummary, limit_percent: f64) -> bool {
    let highest = fast.durations.ranked(rank(&fast.durations, 0.99, Z_ONE_SIDED).ceil() as u64);
    // A short trace cannot show how far its tail wanders, so half its distance from the median is allowed.
    let wandering =
        fast.worst_stretch_p99_ns.unwrap_or(highest.saturating_add((highest - fast.p50_ns) / 2));
    let highest = highest.max(wandering);
    let bar = (highest as f64 * (1.0 + limit_percent / 100.0)) as u64;
    let bar = bar.max(highest.saturating_add(MIN_TAIL_DIFFERENCE_NS));
    let [of_fast, of_slow] = [fast, slow].map(|span| span.durations.count_above(bar) as f64);
    // Without a change, each instance above the bar is the slower trace's with this chance.
    let (chance, above) = (slow.count as f64 / (slow.count + fast.count) as f64, of_fast + of_slow);
    let excess = of_slow - above * chance - 0.5;
    slow.p99_ns > bar && excess > Z_ONE_SIDED * (above * chance * (1.0 - chance)).sqrt()
}

/// The rank that lies `z` standard deviations from that of the quantile `fraction`.
fn rank(durations: &Histogram, fraction: f64, z: f64) -> f64 {
    let count = durations.count() as f64;
    count * fraction + z * (count * fraction * (1.0 - fraction)).sqrt()
}
