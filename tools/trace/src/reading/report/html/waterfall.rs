//! One slow span: its causes, and a row for each of its children with each stretch coloured by cause.

use super::blocks::{printed, render, shown};
use crate::reading::report::causes;
use crate::reading::report::explanation::{self, arguments};
use crate::reading::report::layout::{name, place};
use crate::units::{duration, moment, percent};
use fxtrace_analysis::report::{Cause, Explanation, Step, Stretch};
use maud::{Markup, html};
use std::ops::Range;

/// A bar has this many parts, and each takes the cause that fills most of it.
const PARTS: u64 = 1000;
const MAX_LEGEND_ROWS: usize = 6;
const MAX_INDENT: usize = 12;

/// Each colour's class in the style sheet, and what it stands for.
const COLOURS: [(&str, &str); 8] = [
    ("computing", "computing"),
    ("blocked", "thread blocked"),
    ("ready", "ready, not running"),
    ("awaiting", "awaiting I/O or a timer"),
    ("held", "awaiting a lock or task"),
    ("tracing", "tracing itself"),
    ("unknown", "not in the trace"),
    ("aside", "not waited for"),
];

fn colour(cause: Cause) -> &'static str {
    match cause {
        Cause::Computing => "computing",
        Cause::Blocked => "blocked",
        Cause::Preempted
        | Cause::Queued
        | Cause::Ready
        | Cause::WorkerHeld
        | Cause::WorkerPreempted => "ready",
        Cause::Timer | Cause::Io => "awaiting",
        Cause::Lock | Cause::Channel | Cause::Join => "held",
        Cause::Tracing => "tracing",
        Cause::Inside | Cause::Awaiting | Cause::Idle => "unknown",
    }
}

pub fn key() -> Markup {
    html! {
        p.controls.dim { @for (class, meaning) in COLOURS { span { span.swatch.(class) {} (meaning) } } }
    }
}

/// Such as `took 120 ms`.
pub fn took(span: &Explanation) -> String {
    let verb = if span.unfinished { "was unfinished after" } else { "took" };
    format!("{verb} {}", duration(span.duration_ns))
}

pub fn card(id: &str, label: &str, span: &Explanation, is_open: bool, most_rows: usize) -> Markup {
    let mut shares: Vec<_> = span.shares.iter().collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.duration_ns));
    shares.retain(|share| share.duration_ns >= span.duration_ns / 100);
    let (rows, marks) =
        (span.children.len(), [0, 1, 2, 3, 4].map(|quarter| span.duration_ns / 4 * quarter));
    let mut details = printed(|page| explanation::describe(page, "", span));
    details.iter_mut().for_each(|block| block.truncate(most_rows));
    html! {
        details.card.request id=(id) open[is_open] {
            summary {
                (label) " " b { (shown(&name(&span.title))) " " (took(span)) }
                span.dim { " from " (moment(span.at_ns)) " on " (shown(&place(&span.place, None))) }
            }
            @if !span.arguments.is_empty() { p.dim { code { (shown(&arguments(&span.arguments))) } } }
            table.shares {
                @for share in shares.iter().take(MAX_LEGEND_ROWS) {
                    tr {
                        td { (duration(share.duration_ns)) }
                        td { (percent(share.duration_ns, span.duration_ns)) }
                        td { span.swatch.(colour(share.cause)) {} (shown(&explanation::cause(share, &span.place))) }
                    }
                }
            }
            @if let Some(advice) = span.shares.first().and_then(causes::advice) { p.dim { "To learn more, " (advice) } }
            table.waterfall {
                thead { tr {
                    th { "span" } th { "duration" }
                    th { div.axis { span { "0" } @for nanos in &marks[1..] { span { (duration(*nanos)) } } } }
                } }
                tr {
                    td { b { (shown(&name(&span.name))) } }
                    td { (duration(span.duration_ns)) }
                    td { div.track { (bar(span, 0..span.duration_ns, |_| true)) } }
                }
                @for at in 0..rows.min(most_rows) { (child_row(span, at)) }
            }
            @if rows > most_rows { p.dim { "and " (rows - most_rows) " more rows" } }
            details.more {
                summary { "Polls, stacks and the rest" }
                (render(details.get(1..).unwrap_or_default()))
            }
        }
    }
}

fn child_row(span: &Explanation, at: usize) -> Markup {
    let (step, later) = (&span.children[at], &span.children[at + 1..]);
    let inner = &later[..later.iter().take_while(|it| it.depth > step.depth).count()];
    let time = step.offset_ns..step.offset_ns.saturating_add(step.duration_ns);
    // While a child runs beside another, the request's time goes to only one of them.
    let is_its_own = |stretch: &Stretch| {
        let owner = &span.shares[stretch.share].span;
        let is_owner = |step: &Step| step.name == *owner;
        is_owner(step)
            || inner.iter().any(is_owner)
            || (*owner != span.name && !span.children.iter().any(is_owner))
    };
    let process = step.place.as_ref().map(|it| &it.process).filter(|it| **it != span.place.process);
    html! {
        tr {
            td style={ "padding-left:" ((step.depth + 1).min(MAX_INDENT)) "em" } title=(shown(&arguments(&step.arguments))) {
                (shown(&explanation::step_title(step)))
                @if let Some(process) = process { span.dim { " in " (shown(&name(process))) } }
            }
            td { (duration(step.duration_ns)) }
            td { div.track { @if step.stands_for.is_none() { (bar(span, time, is_its_own)) } } }
        }
    }
}

/// The part `time` of the span's life, in the colours of the stretches that are `is_shown`.
fn bar(span: &Explanation, time: Range<u64>, is_shown: impl Fn(&Stretch) -> bool) -> Markup {
    let part_ns = span.duration_ns.div_ceil(PARTS).max(1);
    let first = span.stretches.partition_point(|it| it.end_ns <= time.start);
    let inside = span.stretches[first..].iter().take_while(|it| it.start_ns < time.end);
    // Each piece has its time, its share, and the length of the longest stretch in it.
    let mut pieces: Vec<(Range<u64>, usize, u64)> = Vec::new();
    for stretch in inside.filter(|it| is_shown(it)) {
        let (start, end) = (stretch.start_ns.max(time.start), stretch.end_ns.min(time.end));
        match pieces.last_mut() {
            Some((last, share, longest))
                if end - last.start < part_ns || (last.end, *share) == (start, stretch.share) =>
            {
                (last.end, (*longest, *share)) =
                    (end, (*longest, *share).max((end - start, stretch.share)));
            }
            _ => pieces.push((start..end, stretch.share, end - start)),
        }
    }
    let position = |time: &Range<u64>| {
        let [start, end] = [time.start, time.end]
            .map(|it| it.min(span.duration_ns) as f64 * 100.0 / span.duration_ns.max(1) as f64);
        format!("left:{start:.2}%;width:{:.2}%", end - start)
    };
    html! {
        i.aside style=(position(&time)) {}
        @for (time, share, _) in &pieces {
            @let share = &span.shares[*share];
            @let is_wide = time.end - time.start >= 5 * part_ns;
            @let title = is_wide.then(|| format!("{}: {}", duration(time.end - time.start), explanation::cause(share, &span.place)));
            i.(colour(share.cause)) style=(position(time)) title=[title.as_deref().map(shown)] {}
        }
    }
}
