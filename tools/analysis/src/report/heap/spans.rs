//! A second pass, which finds the bytes that were allocated inside each span.
//!
//! Samples stand later in a trace than the spans around them, so the first pass cannot.

use super::contents::HeapSpan;
use super::log::{HeapLog, NEVER};
use crate::names::{Name, Names};
use crate::timeline::{Analysis, Span, SpanKind};
use fxtrace_format::stacks::Kinds;
use rustc_hash::FxHashMap;

/// Allocated bytes, and those of them that were never freed. Sums wrap, as only differences count.
type Bytes = [u64; 2];

#[derive(Default)]
struct ThreadBytes {
    /// The time of each allocation in order, with the sum up to and including it.
    sums: Vec<(u64, Bytes)>,
    /// By name: the start and the bytes of the spans that have been counted, and that no counted span contains.
    counted: FxHashMap<Name, Vec<(u64, Bytes)>>,
}

pub(super) struct SpanBytes {
    threads: FxHashMap<u64, ThreadBytes>,
    /// By [`Name::index`].
    counts: Vec<u64>,
}

fn combined(one: Bytes, other: Bytes, operation: fn(u64, u64) -> u64) -> Bytes {
    [operation(one[0], other[0]), operation(one[1], other[1])]
}

impl SpanBytes {
    pub fn new(log: &HeapLog) -> Self {
        let mut threads = FxHashMap::<u64, ThreadBytes>::default();
        for block in
            log.processes.values().flat_map(|it| &it.blocks).filter(|it| it.allocated_ns != 0)
        {
            let bytes = [block.bytes, if block.freed_ns == NEVER { block.bytes } else { 0 }];
            threads.entry(block.tid.into()).or_default().sums.push((block.allocated_ns, bytes));
        }
        for thread in threads.values_mut() {
            thread.sums.sort_by_key(|(time, _)| *time);
            let mut sum = Bytes::default();
            for (_, bytes) in &mut thread.sums {
                sum = combined(sum, *bytes, u64::wrapping_add);
                *bytes = sum;
            }
        }
        Self { threads, counts: Vec::new() }
    }

    pub fn finish(self, names: &Names) -> Vec<HeapSpan> {
        let mut by_name = FxHashMap::<Name, Bytes>::default();
        for (name, spans) in self.threads.into_values().flat_map(|thread| thread.counted) {
            let sum = by_name.entry(name).or_default();
            *sum = spans
                .iter()
                .fold(*sum, |sum, (_, bytes)| combined(sum, *bytes, u64::saturating_add));
        }
        let spans = by_name.into_iter().map(|(name, [allocated_bytes, live_bytes])| HeapSpan {
            name: names.text(name),
            count: self.counts.get(name.index()).copied().unwrap_or(0),
            allocated_bytes,
            live_bytes,
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by(|one, other| {
            (other.allocated_bytes, &one.name).cmp(&(one.allocated_bytes, &other.name))
        });
        spans
    }
}

impl Analysis for SpanBytes {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    #[inline]
    fn span(&mut self, span: &Span, (): (), _: &Names) {
        if span.name.index() >= self.counts.len() {
            self.counts.resize(span.name.index() + 1, 0);
        }
        self.counts[span.name.index()] += u64::from(span.kind != SpanKind::Poll);
        // A task allocates in its polls. Its async span also covers what its thread did for others.
        let thread =
            self.threads.get_mut(&span.thread.tid).filter(|_| span.kind != SpanKind::Async);
        let Some(ThreadBytes { sums, counted }) = thread else { return };
        let first = sums.partition_point(|(time, _)| *time < span.start);
        let count = sums[first..].partition_point(|(time, _)| *time <= span.end);
        if count > 0 {
            let before = first.checked_sub(1).map_or(Bytes::default(), |last| sums[last].1);
            // A span replaces those of its name inside it, so that recursion counts once.
            let counted = counted.entry(span.name).or_default();
            while counted.pop_if(|(start, _)| (span.start..=span.end).contains(start)).is_some() {}
            counted
                .push((span.start, combined(sums[first + count - 1].1, before, u64::wrapping_sub)));
        }
    }
}
