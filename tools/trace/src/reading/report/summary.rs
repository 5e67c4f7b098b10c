//! A whole report as text.

use super::layout::{Page, SpanTitles, name, place};
use super::{contrast, explanation, heap, profiles, waits};
use crate::reading::terminal::damage_lines;
use crate::units::{count, counted, duration, moment, percent};
use fxtrace_analysis::report::{
    CounterSummary, MissingData, Quality, Query, Report, SpanSummary, Trigger,
};
use std::time::{Duration, UNIX_EPOCH};

/// Samples that stand for this much of the CPU time are as complete as sampling gets.
const COMPLETE_PERCENT: u64 = 95;

pub fn describe(report: &Report, query: &Query, top: usize) -> String {
    let mut page = Page::default();
    for trigger in report.triggers.iter().take(top) {
        describe_trigger(&mut page, trigger, top);
    }
    page.more(report.triggers.len().saturating_sub(top));
    overview(&mut page, report);
    if query.profile.is_none() {
        waits::stalls(&mut page, &report.stalls);
        explanation::still_waiting(&mut page, report, top);
    }
    match (&query.profile, query.slowest.as_ref().filter(|_| !report.slowest.is_empty())) {
        (Some(_), _) => profiles::describe(&mut page, report, top),
        (None, Some(wanted)) => slowest(&mut page, report, wanted.span.as_deref(), top),
        (None, None) => tables(&mut page, report, top),
    }
    page.heading("Quality");
    quality(report).iter().for_each(|remark| page.line(format!("  {remark}")));
    page.into_text()
}

/// What the trace lacks or distorts.
pub fn all_flaws(report: &Report) -> Vec<String> {
    let mut flaws = flaws(&report.quality, report.trace.samples);
    flaws.extend(waits_without_stacks(report));
    flaws.extend(damage_lines(&report.trace.scan));
    flaws
}

pub fn quality(report: &Report) -> Vec<String> {
    let mut remarks = all_flaws(report);
    if remarks.is_empty() {
        remarks.push("nothing was dropped, cut or left unfinished".to_owned());
    }
    remarks.extend(explanation::lacks_states(report).then(|| {
        "no thread states: record with --sample or --sched to tell computing from blocking".into()
    }));
    remarks
}

pub fn describe_trigger(page: &mut Page, trigger: &Trigger, top: usize) {
    let Trigger { cause, at_ns, process, pid, span, open_spans, blocked } = trigger;
    page.heading(format!(
        "Triggered by {} at {} in {} ({pid})",
        name(cause),
        moment(*at_ns),
        name(process)
    ));
    if let Some(span) = span {
        explanation::describe(page, "", span);
    }
    for thread in blocked.iter().take(top) {
        page.line(format!(
            "  {} was {}",
            place(&thread.place, None),
            waits::blocked(&thread.wait, "")
        ));
        waits::callers(page, 4, &thread.wait);
    }
    page.more(blocked.len().saturating_sub(top));
    for thread in open_spans {
        page.line(format!("  {} was in", place(&thread.place, None)));
        page.rows(
            4,
            thread.spans.iter().enumerate().map(|(depth, span)| {
                let (indent, arguments) =
                    ("  ".repeat(depth.min(16)), explanation::arguments(&span.arguments));
                [duration(span.open_for_ns), format!("{indent}{}  {arguments}", name(&span.name))]
            }),
        );
    }
}

pub fn overview(page: &mut Page, report: &Report) {
    let trace = &report.trace;
    let hosts = (!trace.hosts.is_empty()).then(|| format!(" on {}", name(&trace.hosts.join(", "))));
    let start = trace.start_unix_ns.map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos));
    let start = start.map(|start| format!(" from {}", humantime::format_rfc3339_millis(start)));
    page.heading(format!(
        "{}{}{}: {}, {}, {}",
        duration(trace.duration_ns),
        start.unwrap_or_default(),
        hosts.unwrap_or_default(),
        counted(trace.processes as u64, "process"),
        counted(trace.threads as u64, "thread"),
        counted(trace.scan.records, "record"),
    ));
    trace.scope.iter().for_each(|scope| page.line(format!("Only {scope}")));
}

fn span_table(
    page: &mut Page,
    report: &Report,
    is_shown: impl Fn(&SpanSummary) -> bool,
    top: usize,
) {
    let titles = SpanTitles::new(&report.spans);
    let spans: Vec<_> = report.spans.iter().filter(|span| is_shown(span)).collect();
    let rows = spans.into_iter().map(|span| {
        let times = [span.total_ns, span.self_ns, span.p50_ns, span.p99_ns, span.max_ns];
        let [total, own, p50, p99, max] =
            times.map(|nanos| if span.count == 0 { "-".into() } else { duration(nanos) });
        let unfinished =
            (span.unfinished > 0).then(|| format!("  ({} unfinished)", count(span.unfinished)));
        [
            count(span.count),
            total,
            own,
            p50,
            p99,
            max,
            titles.of(span) + &unfinished.unwrap_or_default(),
        ]
    });
    page.heading("Spans");
    page.table(["count", "total", "self", "p50", "p99", "max", "name"], rows, top);
}

fn slowest(page: &mut Page, report: &Report, wanted: Option<&str>, top: usize) {
    let is_shown = |span: &SpanSummary| match wanted {
        Some(name) => span.is_called(name),
        None => {
            report.trace.scope.is_some()
                || report.slowest.iter().any(|slow| span.is_called(&slow.name))
        }
    };
    span_table(page, report, is_shown, top);
    report.contrast.iter().for_each(|it| contrast::describe(page, it));
    for (slow, rank) in report.slowest.iter().zip(1..) {
        explanation::describe(page, &format!("#{rank} "), slow);
    }
}

pub fn tables(page: &mut Page, report: &Report, top: usize) {
    match report.spans.is_empty() {
        true => page.heading("No spans"),
        false => span_table(page, report, |_| true, top),
    }
    waits::thread_tables(page, report, top);
    waits::wait_tables(page, report, top);
    profiles::describe(page, report, top);
    report.heap.iter().for_each(|summary| heap::describe(page, summary, top));
    if !report.counters.is_empty() {
        counter_table(page, &report.counters, top);
    }
}

fn counter_table(page: &mut Page, counters: &[CounterSummary], top: usize) {
    let rows = counters.iter().map(|counter| {
        let [min, mean, max, last] =
            [counter.min, counter.mean, counter.max, counter.last].map(number);
        let id = if counter.id == 0 { String::new() } else { format!(":{}", counter.id) };
        let (title, series, process) =
            (name(&counter.name), name(&counter.series), name(&counter.process));
        [count(counter.count), min, mean, max, last, format!("{title}:{series}{id}  {process}")]
    });
    page.heading("Counters");
    page.table(["count", "min", "mean", "max", "last", "name"], rows, top);
}

fn number(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 || (size < 0.01 && size > 0.0) => format!("{value:.2e}"),
        size if size >= 1000.0 || size.fract() == 0.0 => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, count(size.round() as u64))
        }
        _ => format!("{value:.2}"),
    }
}

fn waits_without_stacks(report: &Report) -> Option<String> {
    let blocked_ns = report
        .processes
        .iter()
        .map(|it| it.time.blocked_ns - it.time.idle_ns)
        .fold(0, u64::saturating_add);
    let unknown_ns = report.quality.blocked_without_stack_ns.min(blocked_ns);
    (unknown_ns > blocked_ns / 100 * (100 - COMPLETE_PERCENT)).then(|| {
        format!(
            "{} of blocked time has no stack, {} of all that is not idle",
            duration(unknown_ns),
            percent(unknown_ns, blocked_ns)
        )
    })
}

fn missing(missing: &MissingData) -> String {
    let MissingData { what, cause, pid, from_ns, until_ns } = missing;
    let process = pid.map(|pid| format!(" in process {pid}")).unwrap_or_default();
    let when = match (*from_ns, *until_ns) {
        (Some(from), Some(until @ ..=0)) => {
            format!(" for {} before its first record", duration(until.abs_diff(from)))
        }
        (from, until) => {
            let bound = |word, time: Option<i64>| {
                time.map(|time| format!(" {word} {}", moment(time.max(0).cast_unsigned())))
            };
            [bound("from", from), bound("until", until)].into_iter().flatten().collect()
        }
    };
    format!("the trace lacks {what}{process}{when}: {cause}")
}

fn flaws(quality: &Quality, samples: u64) -> Vec<String> {
    let mut flaws: Vec<_> = quality.missing.iter().map(missing).collect();
    let mut add = |number: u64, noun: &str, rest: &str| {
        flaws.extend((number > 0).then(|| format!("{} {rest}", counted(number, noun))));
    };
    for (cause, events) in &quality.dropped_events {
        add(*events, "event", &format!("dropped: {}", name(cause)));
    }
    if quality.dropped_events.is_empty() {
        add(quality.buffer_overflows, "buffer overflow", "with an unknown loss");
    }
    for (cause, lost) in &quality.lost_samples {
        add(*lost, "sample", &format!("lost: {}", name(cause)));
    }
    for (cause, stacks) in &quality.cut_stacks {
        add(*stacks, "cut stack", &format!("({}): {}", percent(*stacks, samples), name(cause)));
    }
    add(quality.unfinished_spans, "span", "unfinished, and left out of the times");
    add(quality.lost_ends, "span", "cut short by a gap");
    add(quality.ends_without_begin, "end", "without a begin");
    add(
        quality.tracing_waits,
        "wait",
        &format!(
            "for the trace buffer: tracing itself added {}",
            duration(quality.tracing_wait_ns)
        ),
    );
    if quality.sampled_ns < quality.cpu_ns / 100 * COMPLETE_PERCENT {
        let (share, used) = (percent(quality.sampled_ns, quality.cpu_ns), duration(quality.cpu_ns));
        flaws.push(format!(
            "the samples stand for only {share} of the {used} of CPU time that was used"
        ));
    }
    flaws.extend(quality.polled.then(|| {
        "thread states come from polling, so they are estimates and miss short states".to_owned()
    }));
    flaws.extend(quality.caveats.iter().cloned());
    flaws
}
