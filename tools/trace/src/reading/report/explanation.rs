//! One slow span as text.

use super::causes;
pub use super::causes::cause;
use super::layout::{Page, name, place};
use super::waits;
use crate::units::{count, counted, duration, moment, percent};
use fxtrace_analysis::report::{
    Activity, Cause, Explanation, Place, Report, SampledStack, Share, Step, StepKind,
};
use serde_json::{Map, Value};

const MAX_SHARES: usize = 6;
/// A smaller part of a span, in hundredths, gets no line of its own, unless tracing caused it.
const MIN_SHARE_PERCENT: u64 = 1;
const MAX_STACKS: usize = 3;
const MAX_FRAMES: usize = 6;

/// Whether an explanation could say more with thread states.
pub fn lacks_states(report: &Report) -> bool {
    let mut spans =
        report.slowest.iter().chain(report.triggers.iter().flat_map(|trigger| &trigger.span));
    spans.any(|span| span.shares.first().is_some_and(|main| main.cause == Cause::Inside))
}

pub fn describe(page: &mut Page, label: &str, span: &Explanation) {
    let took = if span.unfinished { "was unfinished after" } else { "took" };
    let (lasted, began) = (duration(span.duration_ns), moment(span.at_ns));
    page.heading(format!(
        "{label}{} {took} {lasted}, from {began} on {}",
        name(&span.name),
        place(&span.place, None)
    ));
    if !span.arguments.is_empty() {
        page.line(format!("  {}", arguments(&span.arguments)));
    }
    if let Some(earlier_ns) = span.earlier_ns {
        page.line(format!(
            "  It was already {} old when the recording began",
            duration(earlier_ns)
        ));
    }
    if let Some(main) = span.shares.first() {
        page.line(format!("  Cause: {}", cause(main, &span.place)));
        causes::advice(main).inspect(|advice| page.line(format!("  To learn more, {advice}")));
        page.line("  Where the time went");
        shares(page, span);
        await_sites(page, main);
    }
    own_thread(page, span);
    if !span.steps.is_empty() {
        page.line("  What it did");
        page.rows(4, span.steps.iter().flat_map(|step| step_rows(step, &span.place)));
    }
    stacks(page, span);
    let main_wait = span.shares.first().and_then(|main| main.wait.as_ref());
    if let Some(wait) = main_wait.filter(|wait| !wait.detail.stack.is_empty()) {
        page.line("  Stack of the wait, innermost first");
        waits::callers(page, 4, &wait.detail);
    }
    if let Some(main) =
        span.shares.first().filter(|it| it.cause == Cause::WorkerHeld && it.function.is_some())
    {
        page.line("  Stack that held the worker, innermost first");
        page.rows(
            4,
            main.function.iter().chain(&main.callers).take(MAX_FRAMES).map(|it| [name(it)]),
        );
    }
    let is_unexplained = |main: &Share| {
        main_wait.is_none_or(|wait| wait.other_side.is_none())
            && matches!(main.cause, Cause::Blocked | Cause::Preempted | Cause::Inside | Cause::Idle)
    };
    if span.shares.first().is_some_and(is_unexplained) && !span.meanwhile.is_empty() {
        page.line("  Meanwhile, for about as long");
        page.rows(
            4,
            span.meanwhile.iter().map(|other| {
                [
                    duration(other.duration_ns),
                    format!("{} on {}", name(&other.name), place(&other.place, Some(&span.place))),
                ]
            }),
        );
    }
}

fn shares(page: &mut Page, span: &Explanation) {
    let mut by_size: Vec<_> = span.shares.iter().collect();
    by_size.sort_by_key(|share| std::cmp::Reverse(share.duration_ns));
    let is_shown = |(rank, share): &(usize, &Share)| {
        share.cause == Cause::Tracing
            || (*rank < MAX_SHARES
                && share.duration_ns >= span.duration_ns / 100 * MIN_SHARE_PERCENT)
    };
    let (shown, rest): (Vec<_>, Vec<_>) = by_size.into_iter().enumerate().partition(is_shown);
    let rest_ns: u64 = rest.iter().map(|(_, share)| share.duration_ns).sum();
    let rows = shown.iter().map(|(_, share)| (share.duration_ns, cause(share, &span.place)));
    let rows = rows.chain((rest_ns > 0).then(|| (rest_ns, "everything else".to_owned())));
    page.rows(
        4,
        rows.map(|(nanos, text)| [duration(nanos), percent(nanos, span.duration_ns), text]),
    );
}

/// Where the task awaited during its main share, and where those whom it waited for did.
fn await_sites(page: &mut Page, main: &Share) {
    let mut rows = Vec::new();
    let (mut share, mut waiter) = (Some(main), "it".to_owned());
    while let Some(awaited) = share.and_then(|share| share.awaited.as_ref()) {
        rows.extend(
            awaited.sites.iter().map(|site| [format!("{waiter} awaited {}", causes::site(site))]),
        );
        let Some(waker) = &awaited.woken_by else { break };
        waiter = waker.task.as_deref().map_or(place(&waker.place, Some(&main.place)), name);
        rows.extend(
            waker
                .site
                .iter()
                .map(|site| [format!("{waiter} ended that {}", causes::location(site))]),
        );
        share = waker.activity.as_deref();
    }
    if !rows.is_empty() {
        page.line("  In the code");
        page.rows(4, rows);
    }
}

pub fn still_waiting(page: &mut Page, report: &Report, top: usize) {
    if !report.still_waiting.is_empty() {
        page.heading("Still waiting when the trace ended");
    }
    for task in report.still_waiting.iter().take(top) {
        page.line(format!(
            "  {} in {} ({}), {} old and last polled {} ago: {}",
            name(&task.name),
            name(&task.process),
            task.pid,
            duration(task.age_ns),
            duration(task.waiting_ns),
            arguments(&task.arguments)
        ));
        page.rows(4, task.sites.iter().map(|site| [format!("awaits {}", causes::site(site))]));
    }
    page.more(report.still_waiting.len().saturating_sub(top));
    if report.more_waiting > 0 {
        page.line(format!("  and {} more that began to wait later", count(report.more_waiting)));
    }
    if !report.still_waiting.is_empty() && report.trace.sampled.is_empty() {
        page.line("  record with --sample to see where they wait");
    }
}

fn own_thread(page: &mut Page, span: &Explanation) {
    let cpu = &span.cpu;
    let off = [
        (cpu.blocked_ns, "blocked"),
        (cpu.preempted_ns, "preempted"),
        (cpu.between_polls_ns, "between polls"),
    ];
    let parts = off
        .iter()
        .filter(|(nanos, _)| *nanos > 0)
        .map(|(nanos, what)| format!("{} {what}", duration(*nanos)));
    let unknown = (cpu.unknown_ns > 0).then(|| format!("{} unknown", duration(cpu.unknown_ns)));
    if cpu.running_ns + cpu.blocked_ns + cpu.preempted_ns > 0 {
        let parts: Vec<_> = [format!("{} on a CPU", duration(cpu.running_ns))]
            .into_iter()
            .chain(parts)
            .chain(unknown)
            .collect();
        page.line(format!("  Its own time: {}", parts.join(", ")));
    }
}

pub fn step_title(step: &Step) -> String {
    match (step.kind, step.stands_for) {
        (StepKind::Gap, Some(number)) => counted(number, "shorter gap"),
        (StepKind::Poll, Some(number)) => counted(number, "shorter poll"),
        (_, Some(number)) if step.name.is_empty() => counted(number, "other step"),
        (_, Some(number)) => format!("{} x {}", count(number), name(&step.name)),
        (StepKind::Span, None) => name(&step.name),
        (StepKind::Poll, None) => "poll".to_owned(),
        (StepKind::Gap, None) => "gap".to_owned(),
        (StepKind::Task, None) => format!("task {}", name(&step.name)),
        (StepKind::Flow, None) => format!("flow to {}", name(&step.name)),
        (StepKind::Event, None) => format!("event {}", name(&step.name)),
    }
}

fn step_rows(step: &Step, home: &Place) -> Vec<[String; 3]> {
    let title = step_title(step);
    let thread = step.place.as_ref().map(|thread| format!(" on {}", place(thread, Some(home))));
    let indent = "  ".repeat(step.depth);
    let offset = if step.stands_for.is_some() {
        String::new()
    } else {
        format!("+{}", duration(step.offset_ns))
    };
    let lasted =
        if step.kind == StepKind::Event { String::new() } else { duration(step.duration_ns) };
    let text =
        format!("{indent}{title}{}  {}", thread.unwrap_or_default(), arguments(&step.arguments));
    let meanwhile = step.meanwhile.first().map(|first| {
        let activities: Vec<_> = step.meanwhile.iter().map(activity).collect();
        let text = format!(
            "{indent}  meanwhile {} ran {}",
            place(&first.place, Some(home)),
            activities.join(", ")
        );
        [String::new(), String::new(), text]
    });
    [[offset, lasted, text]].into_iter().chain(meanwhile).collect()
}

fn activity(activity: &Activity) -> String {
    let times =
        if activity.count == 1 { String::new() } else { format!("{} x ", count(activity.count)) };
    format!("{times}{} ({})", name(&activity.name), duration(activity.duration_ns))
}

fn stacks(page: &mut Page, span: &Explanation) {
    if span.stacks.is_empty() {
        return;
    }
    page.line(format!(
        "  Stacks sampled inside, innermost first ({})",
        counted(span.samples, "sample")
    ));
    let is_common =
        |(rank, stack): &(usize, &SampledStack)| *rank == 0 || stack.samples * 10 >= span.samples;
    let rows =
        span.stacks.iter().enumerate().take(MAX_STACKS).filter(is_common).flat_map(|(_, stack)| {
            stack.functions.iter().take(MAX_FRAMES).enumerate().map(|(depth, function)| match depth
            {
                0 => [
                    percent(stack.samples, span.samples),
                    format!("{}  ({})", name(function), name(&stack.process)),
                ],
                _ => [String::new(), name(function)],
            })
        });
    page.rows(4, rows);
}

pub fn arguments(arguments: &Map<String, Value>) -> String {
    let pairs =
        arguments.iter().map(|(key, value)| format!("{}={}", name(key), name(&value.to_string())));
    pairs.collect::<Vec<_>>().join(" ")
}
