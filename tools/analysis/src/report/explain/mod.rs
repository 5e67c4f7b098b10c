//! Why one span was slow.
//!
//! A second pass gathers the `Scene`: everything that overlaps the spans in question. From a span,
//! `work` follows polls, spawned tasks and flows to all that was done on its behalf. `shares` then
//! gives each nanosecond of the span's life one cause, and `steps` lays the same work out in order.

mod gather;
mod scene;
mod shares;
mod steps;
mod work;

pub(super) use scene::Scene;

use crate::names::Name;
use crate::stacks::function_of;
use crate::timeline::{Ending, Span, SpanKind};
use fxtrace_format::record::Thread;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Map, Value as Json};
use std::cmp::Reverse;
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

/// One instance of a span, and where its time went.
#[derive(Debug, Serialize)]
pub struct Explanation {
    /// The span's name.
    pub name: String,
    /// When it began.
    pub at_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// Its end is not in the trace, so it lasted at least that long.
    pub unfinished: bool,
    /// Where it began.
    pub place: Place,
    /// Its arguments.
    pub arguments: Map<String, Json>,
    /// What its own thread, or its own polls, were doing.
    pub cpu: CpuTime,
    /// Its duration by cause. The main cause comes first, and they add up to the duration.
    pub shares: Vec<Share>,
    /// What it did, in order, as a tree in preorder.
    pub steps: Vec<Step>,
    /// The commonest stacks sampled in it and in the work done for it.
    pub stacks: Vec<SampledStack>,
    /// How many samples there were in all.
    pub samples: u64,
    /// Unrelated spans on other threads that began and ended at about the same times.
    pub meanwhile: Vec<Activity>,
}

/// A thread.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Place {
    pub process: String,
    pub pid: u64,
    pub thread: String,
    pub tid: u64,
}

/// A span's duration by the state of its own thread.
#[derive(Debug, Default, Serialize)]
pub struct CpuTime {
    /// On a CPU.
    pub running_ns: u64,
    /// Asleep in the kernel.
    pub blocked_ns: u64,
    /// Ready, but without a CPU.
    pub preempted_ns: u64,
    /// On a thread whose states are not in the trace.
    pub unknown_ns: u64,
    /// On no thread.
    pub between_polls_ns: u64,
}

/// What was happening for a part of a span's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A thread ran.
    Computing,
    /// A thread slept in the kernel.
    Blocked,
    /// A thread was ready, and had no CPU.
    Preempted,
    /// A thread was in the span, and its states are not in the trace.
    Inside,
    /// A thread waited for room in its trace buffer.
    Tracing,
    /// A flow had been sent, and the span that took it had not begun.
    Queued,
    /// An unrelated span held the thread that went on to poll the task.
    WorkerHeld,
    /// The thread that went on to poll the task had no CPU.
    WorkerPreempted,
    /// Nothing that the trace ties to the span was running.
    Idle,
}

/// How work is tied to the span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// It is the span's own.
    Own,
    /// It is in a task that descends from the span.
    Task,
    /// A flow leads to it, or from it.
    Flow,
}

/// The part of a span's life that has one cause.
#[derive(Debug, Serialize)]
pub struct Share {
    /// What was happening.
    pub cause: Cause,
    /// To whom.
    pub link: Link,
    /// The innermost span that it happened in. For [`Cause::WorkerHeld`], the span that held on.
    pub span: String,
    /// On which thread, or the first of several.
    pub place: Place,
    /// For how long.
    pub duration_ns: u64,
    /// The function that most of the samples in that time were in.
    pub function: Option<String>,
}

/// What a [`Step`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// A span on a thread.
    Span,
    /// A poll of a task.
    Poll,
    /// The time between two polls.
    Gap,
    /// A task that descends from the span.
    Task,
    /// The span at the other end of a flow.
    Flow,
    /// An instant.
    Event,
}

/// One line of a span's story.
#[derive(Debug, Serialize)]
pub struct Step {
    /// How many steps it is inside.
    pub depth: usize,
    /// What it is.
    pub kind: StepKind,
    /// Its name. It is empty on a step that sums up several names.
    pub name: String,
    /// When it began, after the span did.
    pub offset_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// If it sums up lesser steps: how many.
    pub stands_for: Option<u64>,
    /// Its thread, unless that is the thread of the step that it is inside.
    pub place: Option<Place>,
    /// Its arguments.
    pub arguments: Map<String, Json>,
    /// For a gap: what the thread of the next poll did.
    pub meanwhile: Vec<Activity>,
}

/// Spans of one name on one thread.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Activity {
    pub name: String,
    pub place: Place,
    pub count: u64,
    /// Within the time in question.
    pub duration_ns: u64,
}

/// The samples with one stack.
#[derive(Debug, Serialize)]
pub struct SampledStack {
    /// How many.
    pub samples: u64,
    /// Of which process.
    pub process: String,
    /// From the leaf to the root.
    pub functions: Vec<String>,
}

/// The spans that a thread was in, outermost first.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct OpenSpans {
    pub place: Place,
    pub spans: Vec<OpenSpan>,
}

/// A span that had not ended yet.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct OpenSpan {
    pub name: String,
    pub open_for_ns: u64,
    pub arguments: Map<String, Json>,
}

impl Scene {
    /// `None` if the subject is no span, or its span is not in the trace.
    pub fn explain(&self, subject: &Subject) -> Option<Explanation> {
        let index = self.find(subject)?;
        let span = self.slices[index].span;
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
        let mut threads = std::collections::BTreeMap::<Thread, Vec<OpenSpan>>::new();
        for (index, slice) in self.slices.iter().enumerate() {
            let span = slice.span;
            let is_open = span.start <= time && (time < span.end || span.ending != Ending::Seen);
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
        let together = (first..self.slices.len()).map(|at| (at, self.slices[at].span));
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
        let mut tally = crate::stacks::Tally::default();
        for (_, piece) in work.awaited_pieces() {
            let thread = self.slices[piece.slice].span.thread;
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
            let span = self.slices[index].span;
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
