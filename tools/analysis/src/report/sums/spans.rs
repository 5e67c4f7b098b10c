//! The totals and quantiles of the spans of one row.

use super::stretches::Stretches;
use crate::histogram::Histogram;
use crate::report::contents::SpanSummary;
use crate::timeline::{Ending, Span, SpanKind};

#[derive(Default)]
pub(super) struct SpanSums {
    durations: Histogram,
    total_ns: u64,
    self_ns: u64,
    /// Stands in for the self time of async spans that have no polls.
    async_ns: u64,
    has_polls: bool,
    unfinished: u64,
    longest_unfinished_ns: u64,
    stretches: Option<Box<Stretches>>,
}

impl SpanSums {
    pub fn new(follows_tail: bool) -> Self {
        Self { stretches: follows_tail.then(Box::default), ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, span: &Span) {
        let duration = span.duration();
        match (span.kind, span.ending) {
            (SpanKind::Poll, ending) => {
                self.add_polls(if ending.is_unfinished() { 0 } else { span.self_ns() });
            }
            (_, Ending::Abandoned | Ending::Open) => {
                self.unfinished += 1;
                self.longest_unfinished_ns = self.longest_unfinished_ns.max(duration);
            }
            (kind, _) => {
                self.durations.add(duration);
                self.stretches.iter_mut().for_each(|stretches| stretches.add(duration));
                self.total_ns = self.total_ns.saturating_add(duration);
                let own =
                    if kind == SpanKind::Async { &mut self.async_ns } else { &mut self.self_ns };
                *own = own.saturating_add(span.self_ns());
            }
        }
    }

    #[inline(always)]
    pub fn add_polls(&mut self, self_ns: u64) {
        self.has_polls = true;
        self.self_ns = self.self_ns.saturating_add(self_ns);
    }

    pub fn is_used(&self) -> bool {
        self.durations.count() + self.unfinished > 0
    }

    pub fn longest_ns(&self) -> u64 {
        self.durations.max().max(self.longest_unfinished_ns)
    }

    pub fn into_summary(self, name: String) -> SpanSummary {
        let count = self.durations.count();
        SpanSummary {
            name,
            declared_name: None,
            program: None,
            group: Default::default(),
            count,
            unfinished: self.unfinished,
            total_ns: self.total_ns,
            self_ns: self.self_ns.saturating_add(if self.has_polls { 0 } else { self.async_ns }),
            p50_ns: self.durations.quantile(0.5),
            p99_ns: self.durations.quantile(0.99),
            max_ns: self.durations.max(),
            worst_stretch_p99_ns: self.stretches.and_then(|stretches| stretches.worst_p99_ns()),
            durations: self.durations,
        }
    }
}
