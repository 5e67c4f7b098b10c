//! Arithmetic on ranges of time.

use std::ops::Range;

/// The part that two ranges share. For ranges that are apart, the result is empty but not reversed.
pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

pub fn overlap_ns(one: &Range<u64>, other: &Range<u64>) -> u64 {
    length(&overlap(one, other))
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
