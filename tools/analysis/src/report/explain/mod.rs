//! Why one span was slow.
//!
//! A second pass gathers the `Scene`: everything that overlaps the spans in question. From a span,
//! `work` follows polls, spawned tasks and flows to all that was done on its behalf. `shares` then
//! gives each nanosecond of the span's life one cause, and `steps` lays the same work out in order.

mod explanation;
mod gather;
mod scene;
mod shares;
mod steps;
mod work;

pub use explanation::{
    Activity, Cause, CpuTime, Explanation, Link, OpenSpan, OpenSpans, Place, SampledStack, Share,
    Step, StepKind,
};
pub(super) use scene::Scene;

use crate::names::Name;
use crate::stacks::{Tally, function_of};
use crate::timeline::{Ending, Span, SpanKind};
use fxtrace_format::record::Thread;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use work::Work;

const MAX_STACKS: usize = 10;
const MAX_BYSTANDERS: usize = 3;
/// A bystander shares at least this much of the time that either it or the span covers.
const MIN_LIKENESS: f64 = 0.25;

/// What to gather the scene of.
pub(super) enum Subject {
    Span(Span),
    /// A span known by its name and its start or a poll's, and the longest that it can be.
    Begun {
        name: Name,
        pid: u64,
        start: u64,
        longest_ns: u64,
    },
    Moment(u64),
}

impl Subject {
    fn window(&self) -> Range<u64> {
        match self {
            Self::Span(span) => span.range(),
            Self::Begun { start, longest_ns, .. } => {
                start.saturating_sub(*longest_ns)..start.saturating_add(*longest_ns)
            }
            Self::Moment(time) => *time..*time,
        }
    }
}

impl Scene {
    /// `None` if the subject is no span, or its span is not in the trace.
    pub fn explain(&self, subject: &Subject) -> Option<Explanation> {
        let index = self.find(subject)?;
        let span = self.span(index);
        let work = Work::of(self, index);
        let (stacks, samples) = self.sampled_stacks(&work);
        Some(Explanation {
            name: self.name(index),
            at_ns: span.start.saturating_sub(self.survey.time.start),
            duration_ns: span.duration(),
            unfinished: span.ending != Ending::Seen,
            place: self.place(span.thread),
            arguments: self.arguments(index),
            cpu: shares::cpu_time(self, &work),
            shares: shares::shares(self, &work),
            steps: steps::steps(self, &work),
            stacks,
            samples,
            meanwhile: self.bystanders(&work),
        })
    }

    /// What each thread of process `pid` was in at `time`.
    pub fn open_spans(&self, pid: u64, time: u64) -> Vec<OpenSpans> {
        let mut threads = BTreeMap::<Thread, Vec<OpenSpan>>::new();
        for (index, slice) in self.slices.iter().enumerate() {
            let span = slice.span;
            let is_open =
                span.range().contains(&time) || (time == span.end && span.ending != Ending::Seen);
            if is_open && span.thread.pid == pid && span.kind != SpanKind::Async {
                let (name, arguments) = (self.name(index), self.arguments(index));
                let open = OpenSpan { name, open_for_ns: time - span.start, arguments };
                threads.entry(span.thread).or_default().push(open);
            }
        }
        threads
            .into_iter()
            .map(|(thread, spans)| OpenSpans { place: self.place(thread), spans })
            .collect()
    }

    fn find(&self, subject: &Subject) -> Option<usize> {
        let (name, pid, start) = match subject {
            Subject::Span(span) => (span.name, span.thread.pid, span.start),
            Subject::Begun { name, pid, start, .. } => (*name, *pid, *start),
            Subject::Moment(_) => return None,
        };
        let first = self.slices.partition_point(|slice| slice.span.start < start);
        let together = (first..self.slices.len()).map(|at| (at, self.span(at)));
        let (at, found) =
            together.take_while(|(_, found)| found.start == start).find(|(_, found)| {
                let key = |span: &Span| (span.kind, span.end, span.thread, span.id);
                let differs = matches!(subject, Subject::Span(span) if key(span) != key(found));
                (found.name, found.thread.pid) == (name, pid) && !differs
            })?;
        match found.kind {
            SpanKind::Poll => self.async_spans.of(found.id).first().copied(),
            _ => Some(at),
        }
    }

    fn sampled_stacks(&self, work: &Work) -> (Vec<SampledStack>, u64) {
        let mut counts = FxHashMap::<(u64, Vec<String>), u64>::default();
        let mut tally = Tally::default();
        for (_, piece) in work.awaited_pieces() {
            let thread = self.thread(piece.slice);
            self.samples_in(thread, &piece.range)
                .for_each(|stack| tally.add(thread.pid as u32, stack.clone()));
        }
        for (pid, stack, count) in tally.take() {
            let functions = stack.iter().rev().map(|frame| function_of(frame).into_owned());
            *counts.entry((pid.into(), functions.collect())).or_default() += count;
        }
        let total = counts.values().sum();
        let mut counts: Vec<_> =
            counts.into_iter().map(|(key, samples)| (Reverse(samples), key)).collect();
        counts.sort();
        let commonest =
            counts.into_iter().take(MAX_STACKS).map(|(Reverse(samples), (pid, functions))| {
                SampledStack {
                    samples,
                    process: self.survey.directory.process_label(pid),
                    functions,
                }
            });
        (commonest.collect(), total)
    }

    /// A thread that holds a lock, say, leaves no trace of it but a span that lasts as long as the wait.
    fn bystanders(&self, work: &Work) -> Vec<Activity> {
        let mut likeliest = FxHashMap::<Thread, (f64, usize)>::default();
        for (index, slice) in self.slices.iter().enumerate() {
            let (span, shared) = (slice.span, overlap_ns(&slice.span.range(), &work.window));
            let covered = span.end.max(work.window.end) - span.start.min(work.window.start);
            let likeness = shared as f64 / covered as f64;
            let is_apart = !work.includes(index) && !work.is_inside(index);
            if likeness >= MIN_LIKENESS && span.kind != SpanKind::Async && is_apart {
                let best = likeliest.entry(span.thread).or_insert((likeness, index));
                *best = if likeness > best.0 { (likeness, index) } else { *best };
            }
        }
        let mut likeliest: Vec<_> = likeliest.into_values().collect();
        likeliest.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
        let activities = likeliest.into_iter().take(MAX_BYSTANDERS).map(|(_, index)| {
            let span = self.span(index);
            let duration_ns = overlap_ns(&span.range(), &work.window);
            Activity {
                name: self.name(index),
                place: self.place(span.thread),
                count: 1,
                duration_ns,
            }
        });
        activities.collect()
    }
}

/// What two ranges share. It is empty, not reversed, if that is nothing.
fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

fn overlap_ns(one: &Range<u64>, other: &Range<u64>) -> u64 {
    length(&overlap(one, other))
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
