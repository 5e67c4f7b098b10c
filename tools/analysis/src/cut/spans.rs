//! Keeps spans whole: a begin before the window waits until its span is known to reach the window.

use crate::events;
use crate::rewriter::Rewriter;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind};
use rustc_hash::FxHashMap;

/// What becomes of a span's begin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decision {
    Written,
    Dropped,
    /// The begin came before the window, and is written if its span reaches the window.
    Held,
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
        match decision {
            Decision::Written => out.event(event, tables),
            Decision::Held => events::hold(event, tables, &mut self.held),
            Decision::Dropped => {}
        }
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

/// The halves of the async spans with one id and name that have yet to meet.
enum Halves {
    Begins(OpenSpans),
    End(Vec<u64>),
}

/// Async spans, whose ends may stand before their begins in the file.
pub(super) struct AsyncSpans {
    window_start: u64,
    halves: FxHashMap<(u64, Vec<u8>), Halves>,
}

impl AsyncSpans {
    pub fn new(window_start: u64) -> Self {
        Self { window_start, halves: FxHashMap::default() }
    }

    /// Takes a begin or an end. An end is written if its begin is.
    pub fn add(&mut self, decision: Decision, event: &Event, tables: &Tables, out: &mut Rewriter) {
        let key = (event.detail, tables.bytes(event.name).to_vec());
        let (mut spans, early_end) = match self.halves.remove(&key) {
            Some(Halves::Begins(spans)) => (spans, Vec::new()),
            Some(Halves::End(held)) => (OpenSpans::default(), held),
            None => Default::default(),
        };
        if event.kind == EventKind::AsyncBegin {
            if decision == Decision::Written {
                spans.release(out);
            }
            spans.begin(decision, event, tables, out);
            let began = tables.nanos(event.timestamp);
            if let Some(end) = events::held(&early_end).find(|end| end.timestamp >= began) {
                self.end(&mut spans, &end, &Tables::default(), out);
            }
        } else if spans.open.is_empty() {
            let mut held = Vec::new();
            events::hold(event, tables, &mut held);
            self.halves.insert(key, Halves::End(held));
            return;
        } else {
            self.end(&mut spans, event, tables, out);
        }
        if !spans.open.is_empty() {
            self.halves.insert(key, Halves::Begins(spans));
        }
    }

    /// Writes the begins of the spans that never ended.
    pub fn finish(self, out: &mut Rewriter) {
        for halves in self.halves.into_values() {
            if let Halves::Begins(mut spans) = halves {
                spans.release(out);
            }
        }
    }

    fn end(&self, spans: &mut OpenSpans, event: &Event, tables: &Tables, out: &mut Rewriter) {
        if tables.nanos(event.timestamp) >= self.window_start {
            spans.release(out);
        }
        spans.end(event, tables, out);
    }
}
