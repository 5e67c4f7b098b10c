//! What a trace says: where the time went, and how far the trace can be trusted.
//!
//! Times in a report are nanoseconds since the trace's first timestamp, as on Perfetto's ruler.

mod charts;
mod compare;
mod contents;
mod contrast;
mod explain;
mod heap;
mod profiles;
mod sums;

pub use crate::processes::Place;
pub use crate::waits::{ThreadTime, WaitDetail};
pub use charts::{
    BANDS_PER_OCTAVE, COLUMNS, Charts, FlameFunction, FlameGraph, FlameTree, Latency,
    MAX_FLAME_FRAMES, stands_out,
};
pub use compare::{
    Change, Comparison, FunctionChange, MIN_INSTANCES, ProfileChange, Verdict, Weights,
};
pub use contents::{
    CounterSummary, MissingData, Overview, ProcessSummary, Quality, Query, Report, Sampled,
    Slowest, SpanSummary, ThreadSummary, Trigger, WaitSummary,
};
pub use contrast::{Both, CauseContrast, ChildContrast, Contrast, FieldContrast};
pub use explain::{
    Activity, Awaited, BlockedOn, BlockedThread, Cause, CodeSite, CpuTime, Explanation, Link,
    OpenSpan, OpenSpans, OtherSide, Relation, SampledStack, Share, Step, StepKind, Stretch,
    WaitingTask, WokenBy,
};
pub use heap::{HeapProcess, HeapSite, HeapSpan, HeapSummary};
pub use profiles::{
    Call, FunctionDetail, FunctionSummary, ProcessWeight, ProfileQuery, ProfileSummary, Related,
    SourceLine, ThreadWeight,
};

use crate::error::Result;
use crate::input::Input;
use crate::names::Names;
use crate::selecting::SeenFields;
use crate::timeline::Timeline;
use contents::no_such_span;
use explain::{SpanIndex, Subject, blocked_threads, explain, open_spans};
use profiles::chosen_profile;
use sums::{Longest, Subjects, Sums};

/// A stream up to this size is kept in a temporary file, in case it needs a second pass.
const SPOOL_BYTES: u64 = 128 << 20;
/// A burst can leave many triggers in one snapshot.
const MAX_EXPLAINED_TRIGGERS: usize = 5;
/// The most instances that one report explains.
pub const MAX_SLOWEST: usize = 100;

/// Reads `input`, and once more if there are instances to explain.
pub fn report(input: Input, query: &Query) -> Result<Report> {
    read(input, query, None)
}

/// Like [`report`], with what a page draws. Unless `query` says which instances to explain, this chooses.
pub fn report_with_charts(input: Input, query: &Query) -> Result<(Report, Charts)> {
    let mut charts = Charts::default();
    Ok((read(input, query, Some(&mut charts))?, charts))
}

fn read(mut input: Input, query: &Query, charts: Option<&mut Charts>) -> Result<Report> {
    let (slowest, scope) = (query.slowest.as_ref(), input.scope().clone());
    input.spool(if slowest.is_some() || query.profile.is_some() || charts.is_some() {
        u64::MAX
    } else {
        SPOOL_BYTES
    })?;
    let mut timeline = Timeline::new(input);
    let (mut sums, mut outline) = timeline.analyse(|| Sums::new(query))?;
    if let Some(key) = sums.absent_field().filter(|_| timeline.input().is_rereadable()) {
        let mut seen = SeenFields::default();
        timeline.input().scan(&mut seen)?;
        seen.require(key, timeline.input().name())?;
    }
    let heap = std::mem::take(&mut sums.heap);
    let (mut report, mut subjects) = sums.finish(&outline);
    if query.profile.is_none() {
        report.heap = heap.finish(&mut timeline, &outline)?;
    }
    report.trace.scope = (!scope.is_whole()).then(|| scope.to_string());
    if !scope.fields.is_empty() {
        // The states of a thread are not divided among its spans.
        (report.processes, report.threads) = (Vec::new(), Vec::new());
    }
    if let (Some(Slowest { span: Some(name), .. }), []) = (slowest, &subjects.slowest[..]) {
        return Err(no_such_span(name, timeline.input().name(), &report.spans));
    }
    if let Some(charts) = charts {
        charts.read(&mut timeline, &report, query, &mut outline, &mut subjects)?;
    }
    add_explanations(&mut report, &mut timeline, subjects, outline.names)?;
    if let Some(wanted) = &query.profile {
        let (profile, functions) =
            chosen_profile(timeline.into_original().0, wanted, query.call_rows)?;
        (report.profiles, report.functions) = (vec![profile], functions);
        report.spans.clear();
    }
    Ok(report)
}

fn add_explanations(
    report: &mut Report,
    timeline: &mut Timeline,
    subjects: Subjects,
    mut names: Names,
) -> Result<()> {
    let Subjects { slowest: mut subjects, cohorts, fired, mut longest_ns, mut has_tasks_waking } =
        subjects;
    if fired.len() > MAX_EXPLAINED_TRIGGERS {
        let caveat = format!("only the first {MAX_EXPLAINED_TRIGGERS} triggers are explained");
        report.quality.caveats.push(caveat);
    }
    let asked_for = subjects.len();
    subjects.extend(fired.into_iter().take(MAX_EXPLAINED_TRIGGERS));
    if subjects.is_empty() {
        return Ok(());
    }
    if !timeline.input().is_rereadable() {
        let caveat = "explaining a trigger takes a second pass; save this stream to a file";
        report.quality.caveats.push(caveat.to_owned());
        return Ok(());
    }
    // What made a span slow may lie outside the scope.
    if timeline.widen().is_some() {
        let (longest, whole) = timeline.replay(Longest::default(), names)?;
        (longest_ns, names, has_tasks_waking) = (longest.by_name, whole.names, true);
    }
    let explained = subjects.len();
    subjects.extend(
        cohorts.iter().flat_map(|it| it.slow.iter().chain(&it.typical)).copied().map(Subject::Span),
    );
    let mut index =
        SpanIndex::read(timeline, &subjects, longest_ns.clone(), has_tasks_waking, names.clone())?;
    if let Some(cohorts) = cohorts {
        let (slow, typical) = subjects[explained..].split_at(cohorts.slow.len());
        report.contrast = Contrast::new(&cohorts, Both { slow, typical }, &index);
        subjects.truncate(explained);
        // The instances that were asked for must not lose their details to those of the contrast.
        if !index.caveats().is_empty() {
            report.quality.caveats.push(
                "the slow instances were set against typical ones with some details left out"
                    .to_owned(),
            );
            drop(index);
            index = SpanIndex::read(timeline, &subjects, longest_ns, has_tasks_waking, names)?;
        }
    }
    let (asked_for, fired) = subjects.split_at(asked_for);
    report.slowest = asked_for.iter().filter_map(|subject| explain(&index, subject)).collect();
    for (trigger, subject) in report.triggers.iter_mut().zip(fired) {
        trigger.span = explain(&index, subject);
        if trigger.span.is_none() {
            trigger.open_spans = open_spans(&index, subject);
            trigger.blocked = blocked_threads(&index, subject);
        }
    }
    report.quality.caveats.extend(index.caveats());
    Ok(())
}
