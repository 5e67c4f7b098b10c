//! Why one span was slow.
//!
//! A second pass keeps an `excerpt` of the trace, with everything that overlaps the spans in
//! question, and `index` links its parts. From a span, `work` follows polls, spawned tasks and flows
//! to all that was done on the span's behalf, and `gaps` finds the wake-up that ended each wait between
//! polls. `division` lists the `claims` that all of this makes on the span's time, with the help of
//! `workers` and `requests`, and `attribution` gives each nanosecond to one of them. `shares` describes the
//! result and follows it to the `other_side` of each wait. `steps` lays the same work out in order.

mod attribution;
mod children;
mod claims;
mod descendants;
mod division;
mod entries;
mod excerpt;
mod explanation;
mod gaps;
mod index;
mod other_side;
mod primitives;
mod requests;
mod sampled;
mod shares;
mod steps;
mod still_waiting;
mod subject;
mod wakeups;
mod work;
mod workers;

pub(super) use descendants::descendants;
pub use explanation::{
    Activity, Awaited, BlockedOn, BlockedThread, Cause, CodeSite, CpuTime, Explanation, Link,
    OpenSpan, OpenSpans, OtherSide, Relation, SampledStack, Share, Step, StepKind, Stretch,
    WaitingTask, WokenBy,
};
pub(super) use {index::SpanIndex, still_waiting::StillWaiting, subject::Subject};

use crate::functions::FunctionTable;
use crate::ranges::overlap_ns;
use crate::stacks::{Amount, StackCounts};
use crate::timeline::{Ending, SpanKind};
use fxtrace_format::record::Thread;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use work::Work;

const MAX_STACKS: usize = 10;
const MAX_CONCURRENT_SPANS: usize = 3;
/// A concurrent span overlaps the explained span for at least this part of the time that the two
/// cover together.
const MIN_LIKENESS: f64 = 0.25;

/// `None` if the subject is no span, or its span is not in the trace.
pub(super) fn explain(index: &SpanIndex, subject: &Subject) -> Option<Explanation> {
    let at = index.find(subject)?;
    let span = index.span(at);
    let work = Work::of(index, at);
    let (stacks, samples) = sampled_stacks(index, &work);
    let (shares, stretches) = shares::shares(index, &work);
    Some(Explanation {
        name: index.name(at),
        title: requests::label(index, work.jobs[0].pieces.first().map_or(at, |it| it.slice))
            .to_string(),
        at_ns: span.start.saturating_sub(index.outline.time.start),
        duration_ns: span.duration(),
        unfinished: span.ending != Ending::Seen,
        earlier_ns: index.earlier_ns(at),
        place: index.place(span.thread),
        arguments: index.arguments(at),
        cpu: shares::cpu_time(index, &work),
        shares,
        stretches,
        steps: steps::steps(index, &work),
        children: children::children(index, &work),
        stacks,
        samples,
        meanwhile: concurrent_spans(index, &work),
    })
}

/// What each thread of a trigger's process was in when the trigger fired.
pub(super) fn open_spans(index: &SpanIndex, trigger: &Subject) -> Vec<OpenSpans> {
    let Some((pid, time)) = trigger.fired() else {
        return Vec::new();
    };
    let mut threads = BTreeMap::<Thread, Vec<OpenSpan>>::new();
    for (at, slice) in index.slices.iter().enumerate() {
        let span = slice.span;
        let is_open =
            span.range().contains(&time) || (time == span.end && span.ending != Ending::Seen);
        if is_open && span.thread.pid == pid && span.kind != SpanKind::Async {
            let (name, arguments) = (index.name(at), index.arguments(at));
            let open = OpenSpan { name, open_for_ns: time - span.start, arguments };
            threads.entry(span.thread).or_default().push(open);
        }
    }
    threads
        .into_iter()
        .map(|(thread, spans)| OpenSpans { place: index.place(thread), spans })
        .collect()
}

/// The threads of a trigger's process that were blocked when it fired, apart from the idle threads.
pub(super) fn blocked_threads(index: &SpanIndex, trigger: &Subject) -> Vec<BlockedThread> {
    let Some((pid, time)) = trigger.fired() else { return Vec::new() };
    let waits =
        index.threads_of(pid).filter_map(|thread| index.waits_in(thread, &(time..time)).first());
    let mut waits: Vec<_> = waits.filter(|kept| !kept.site.is_idle(&kept.wait.cause)).collect();
    waits.sort_by_key(|kept| (!kept.site.is_in_task, kept.thread));
    let blocked = waits.into_iter().map(|kept| BlockedThread {
        place: index.place(kept.thread),
        wait: kept.site.detail(&kept.wait.cause),
    });
    blocked.collect()
}

fn sampled_stacks(index: &SpanIndex, work: &Work) -> (Vec<SampledStack>, u64) {
    let mut stack_counts = StackCounts::default();
    for (_, piece) in work.awaited_pieces() {
        let thread = index.thread(piece.slice);
        for sample in index.samples_in(thread, &piece.range) {
            stack_counts.add(thread.pid, sample.stack.clone(), Amount { weight: 0, samples: 1 });
        }
    }
    let (mut table, mut counts) = (FunctionTable::default(), FxHashMap::<_, u64>::default());
    for (pid, stack, amount) in stack_counts.take() {
        let functions: Vec<_> = stack.iter().rev().map(|frame| table.number(frame)).collect();
        *counts.entry((pid, functions)).or_default() += amount.samples;
    }
    let total = counts.values().sum();
    let labelled = counts.into_iter().map(|((pid, functions), samples)| {
        let labels: Vec<_> = functions.into_iter().map(|function| table.label(function)).collect();
        (Reverse(samples), (pid, labels))
    });
    let mut counts: Vec<_> = labelled.collect();
    counts.sort();
    let commonest =
        counts.into_iter().take(MAX_STACKS).map(|(Reverse(samples), (pid, functions))| {
            SampledStack {
                samples,
                process: index.outline.process_table.process_label(pid),
                functions,
            }
        });
    (commonest.collect(), total)
}

/// Unrelated spans that began and ended at about the same times as the explained span. Such a span
/// may be the only sign of a thread that held a lock.
fn concurrent_spans(index: &SpanIndex, work: &Work) -> Vec<Activity> {
    let mut likeliest = FxHashMap::<Thread, (f64, usize)>::default();
    // A span that begins any earlier is too long to be alike.
    let reach_ns = (work.window.end.saturating_sub(work.window.start) as f64 / MIN_LIKENESS) as u64;
    let [first, last] = [work.window.start.saturating_sub(reach_ns), work.window.end]
        .map(|time| index.slices.partition_point(|slice| slice.span.start < time));
    for (at, slice) in (first..).zip(&index.slices[first..last.max(first)]) {
        let (span, shared) = (slice.span, overlap_ns(&slice.span.range(), &work.window));
        let covered = span.end.max(work.window.end) - span.start.min(work.window.start);
        let likeness = shared as f64 / covered as f64;
        let is_apart = !work.includes(at) && !work.is_inside(at);
        if likeness >= MIN_LIKENESS && span.kind != SpanKind::Async && is_apart {
            let best = likeliest.entry(span.thread).or_insert((likeness, at));
            *best = if likeness > best.0 { (likeness, at) } else { *best };
        }
    }
    let mut likeliest: Vec<_> = likeliest.into_values().collect();
    likeliest.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
    let activities = likeliest.into_iter().take(MAX_CONCURRENT_SPANS).map(|(_, at)| {
        let span = index.span(at);
        let duration_ns = overlap_ns(&span.range(), &work.window);
        Activity { name: index.name(at), place: index.place(span.thread), count: 1, duration_ns }
    });
    activities.collect()
}
