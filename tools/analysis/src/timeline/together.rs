//! Several analyses in one pass.

use super::analysis::{Analysis, ResolvedEvent};
use super::span::Span;
use crate::names::{Name, Names};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};

pub struct Together<A> {
    /// Each gets the thread states, and the kinds of sample that it wants.
    pub of_samples: Vec<A>,
    /// Gets the spans.
    pub of_spans: A,
}

impl<A: Analysis> Analysis for Together<A> {
    type Extra = A::Extra;

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn begin(&mut self, seen: ResolvedEvent, name: Name, parent: Option<&A::Extra>) -> A::Extra {
        self.of_spans.begin(seen, name, parent)
    }

    fn span(&mut self, span: &Span, extra: A::Extra, names: &Names) {
        self.of_spans.span(span, extra, names);
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        self.of_samples.iter_mut().for_each(|analysis| analysis.schedule(event));
    }

    fn sample(&mut self, sample: Sample) {
        for analysis in self.of_samples.iter_mut().filter(|it| it.kinds().contains(sample.kind)) {
            analysis.sample(sample.clone());
        }
    }
}
