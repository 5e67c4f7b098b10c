//! Keeps spans whole: a begin before the window waits until its span is known to reach the window.

use crate::events;
use crate::rewriter::Rewriter;
use fxtrace_format::async_pairs::{AsyncPairs, Pair};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind};

/// What becomes of a span's begin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decision {
    Written,
    Dropped,
    /// The begin came before the window, and is written if its span reaches the window.
    Held,
}

impl Decision {
    fn apply(self, begin: &Event, tables: &Tables, held: &mut Vec<u64>, out: &mut Rewriter) {
        match self {
            Self::Written => out.event(begin, tables),
            Self::Held => events::hold(begin, tables, held),
            Self::Dropped => {}
        }
    }
}

/// Spans that nest.
#[derive(Default)]
pub(super) struct OpenSpans {
    /// Innermost last, each with the length that `held` had before its begin.
    open: Vec<(Decision, usize)>,
    held: Vec<u64>,
}

impl OpenSpans {
    pub fn begin(
        &mut self,
        decision: Decision,
        event: &Event,
        tables: &Tables,
        out: &mut Rewriter,
    ) {
        self.open.push((decision, self.held.len()));
        decision.apply(event, tables, &mut self.held, out);
    }

    pub fn end(&mut self, event: &Event, tables: &Tables, out: &mut Rewriter) {
        match self.open.pop() {
            Some((Decision::Written, _)) => out.event(event, tables),
            Some((Decision::Held, at)) => self.held.truncate(at),
            Some((Decision::Dropped, _)) | None => {}
        }
    }

    /// The window has been reached, so the open spans overlap it.
    pub fn release(&mut self, out: &mut Rewriter) {
        if self.held.is_empty() {
            return;
        }
        out.held(&std::mem::take(&mut self.held));
        for (decision, _) in
            self.open.iter_mut().filter(|(decision, _)| *decision == Decision::Held)
        {
            *decision = Decision::Written;
        }
    }
}

/// Async spans, whose ends may stand before their begins in the file.
pub(super) struct AsyncSpans {
    window_start: u64,
    /// The events are as [`events::hold`] writes them. A begin has one only if it is held.
    pairs: AsyncPairs<Vec<u8>, (Decision, Vec<u64>), Vec<u64>>,
}

impl AsyncSpans {
    pub fn new(window_start: u64) -> Self {
        Self { window_start, pairs: AsyncPairs::default() }
    }

    /// Takes a begin or an end. An end is written if its begin is.
    pub fn add(&mut self, decision: Decision, event: &Event, tables: &Tables, out: &mut Rewriter) {
        let (id, name) = (event.detail, tables.bytes(event.name).to_vec());
        let (time, mut held) = (tables.nanos(event.timestamp), Vec::new());
        let pair = if event.kind == EventKind::AsyncBegin {
            decision.apply(event, tables, &mut held, out);
            self.pairs.begin(id, name, time, (decision, held))
        } else {
            events::hold(event, tables, &mut held);
            self.pairs.end(id, name, time, held)
        };
        if let Some(Pair { begin: (decision, begin), end, end_ns, .. }) = pair
            && decision != Decision::Dropped
            && end_ns >= self.window_start
        {
            out.held(&begin);
            out.held(&end);
        }
    }

    /// Writes the held begins of the spans that never ended.
    pub fn finish(self, out: &mut Rewriter) {
        self.pairs.open().for_each(|(_, begin)| out.held(begin));
    }
}
