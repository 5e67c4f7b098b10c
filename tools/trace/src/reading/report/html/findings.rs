//! The top of the page: the first row of each part of the report, as a sentence with a link to the rest.

use super::blocks::{printed, render, shown};
use super::waterfall::took;
use crate::reading::report::layout::{name, place};
use crate::reading::report::{explanation, summary, waits};
use crate::units::{count, counted, duration, moment, percent};
use bytesize::ByteSize;
use fxtrace_analysis::report::{
    Charts, Contrast, Explanation, FunctionSummary, Report, Trigger, stands_out,
};
use fxtrace_format::stacks::{Kind, Kinds};
use maud::{Markup, html};

const MAX_TRIGGERS: usize = 3;
const MAX_SLOW_ROWS: usize = 3;
const MAX_WAITING: usize = 3;
const MAX_STALLS: usize = 2;

pub fn section(report: &Report, charts: &Charts, top: usize) -> Markup {
    let triggers = report.triggers.iter().zip(1..).take(MAX_TRIGGERS);
    let mut items: Vec<_> = triggers.map(|(trigger, rank)| fired(trigger, rank, top)).collect();
    items.extend(slow_rows(report, charts));
    items.extend(still_waiting(report));
    items.extend(pattern(report));
    items.extend(stalls(report));
    items.extend(
        [hottest(report, charts), longest_wait(report), memory(report), flaws(report)]
            .into_iter()
            .flatten(),
    );
    html! {
        ul.card.findings {
            @for item in &items { (item) }
            @if items.is_empty() { li { span {} p { "The trace has no span, sample or wait." } } }
        }
    }
}

fn item(topic: &str, is_alarming: bool, body: Markup) -> Markup {
    html! { li { span.topic.alarm[is_alarming] { (topic) } div { (body) } } }
}

fn main_cause(span: &Explanation) -> Markup {
    html! {
        @if let Some(main) = span.shares.first() {
            p.cause {
                (percent(main.duration_ns, span.duration_ns)) " of it: "
                (shown(&explanation::cause(main, &span.place)))
            }
        }
    }
}

fn fired(trigger: &Trigger, rank: usize, top: usize) -> Markup {
    let body = match &trigger.span {
        Some(span) => html! {
            p {
                a href={ "#trigger-" (rank) } { b { (shown(&name(&span.title))) " " (took(span)) } }
                " and fired " (shown(&name(&trigger.cause))) " at " (moment(trigger.at_ns)) "."
            }
            (main_cause(span))
        },
        None => render(&printed(|page| summary::describe_trigger(page, trigger, top))),
    };
    item("Trigger", true, body)
}

/// The slowest span of each of the first rows that have one explained.
fn slow_rows(report: &Report, charts: &Charts) -> Vec<Markup> {
    let (mut items, mut seen, mut has_hang) = (Vec::new(), Vec::new(), false);
    for (span, rank) in report.slowest.iter().zip(1..) {
        let row = charts.row_of(span, report);
        // A request that hangs has no median to stand out from, and must not be missed.
        let is_first_hang = span.unfinished && !std::mem::replace(&mut has_hang, true);
        if !is_first_hang && (seen.contains(&row) || seen.len() >= MAX_SLOW_ROWS) {
            continue;
        }
        seen.push(row);
        let row = row.map(|row| &report.spans[row]);
        let is_outlier = row.is_some_and(|row| stands_out(span.duration_ns, row));
        let title =
            row.filter(|row| !row.group.is_empty()).map_or(span.title.clone(), |row| row.title());
        let body = html! {
            p {
                a href={ "#slow-" (rank) } { b { (shown(&name(&title))) " " (took(span)) } }
                " in " (shown(&name(&span.place.process))) ", from " (moment(span.at_ns)) "."
                @if let Some(row) = row.filter(|row| row.count > 1) {
                    " The median of " (count(row.count)) " " (shown(&name(&row.title()))) " spans is " (duration(row.p50_ns)) "."
                }
            }
            (main_cause(span))
        };
        let topic = match (span.unfinished, is_outlier) {
            (true, _) => "Unfinished",
            (false, true) => "Outlier",
            (false, false) => "Longest",
        };
        items.push(item(topic, is_outlier, body));
    }
    items
}

fn still_waiting(report: &Report) -> Option<Markup> {
    let blocks = printed(|page| explanation::still_waiting(page, report, MAX_WAITING));
    (!blocks.is_empty()).then(|| item("Waiting", true, render(&blocks)))
}

fn pattern(report: &Report) -> Option<Markup> {
    let Contrast { name: span, compared, duration_ns, fields, children, .. } =
        report.contrast.as_ref()?;
    let body = html! { p {
        a href="#contrast" { "The slowest " (compared.slow) " " (shown(&name(span))) " spans" }
        " average " (duration(duration_ns.slow)) ", and typical ones " (duration(duration_ns.typical)) "."
        @if let Some(child) = children.first() {
            " " (percent(child.duration_ns.excess(), duration_ns.excess())) " of the difference is in "
            b { (shown(&name(&child.name))) } "."
        }
        @if let Some(field) = fields.first() {
            " " (field.instances.slow) " of them have " b { (shown(&name(&field.condition))) }
            ", against " (field.instances.typical) " of " (compared.typical) " typical ones."
        }
    } };
    (compared.slow > 1).then(|| item("Pattern", false, body))
}

fn stalls(report: &Report) -> impl Iterator<Item = Markup> {
    report.stalls.iter().take(MAX_STALLS).map(|stall| {
        let body = html! { p {
            b { "A task held its worker for " (duration(stall.max_ns)) } ", from " (moment(stall.at_ns)) ": "
            (shown(&place(&stall.place, None))) " was " (shown(&waits::blocked(&stall.wait, ""))) ". "
            (counted(stall.count, "such wait")) ", " (duration(stall.total_ns)) " in all."
        } };
        item("Stall", true, body)
    })
}

fn flame_link(profile: &str, function: &str, text: &str) -> Markup {
    html! { a href="#flames" data-profile=(profile) data-search=(shown(function)) { code { (shown(&name(text))) } } }
}

/// The user's hottest function, or without one the hottest of all.
fn hottest(report: &Report, charts: &Charts) -> Option<Markup> {
    let is_cpu = |kind| Kind::named(kind).is_some_and(|kind| Kinds::CPU_TIME.contains(kind));
    let sampled = report.trace.sampled.iter().find(|sampled| is_cpu(sampled.kind))?;
    let graph = charts.flame_graphs.iter().find(|graph| graph.name == "cpu")?;
    let own = graph.heaviest_own.map(|at| &graph.functions[at].name);
    let mut functions = report.functions.iter().filter(|function| function.kind == sampled.kind);
    let hottest = functions.clone().next()?;
    let is_own = |it: &&FunctionSummary| {
        Some(&it.function) == own && it.total_weight >= hottest.self_weight / 2
    };
    let function = functions.find(is_own).unwrap_or(hottest);
    let [total, own] =
        [function.total_weight, function.self_weight].map(|it| percent(it, sampled.weight));
    let body = html! { p {
        (flame_link("cpu", &function.function, &function.short_name)) " has " (total) " of "
        (counted(sampled.samples, "sample")) " with all that it calls, and " (own) " in its own code."
    } };
    Some(item("CPU", false, body))
}

/// Unless that is a stall, which has a finding already.
fn longest_wait(report: &Report) -> Option<Markup> {
    let waits = report.waits.iter().find(|it| !it.wait.idle && it.wait.function.is_some())?;
    let is_stall = report.stalls.iter().any(|stall| stall.wait.function == waits.wait.function);
    let body = html! { p {
        "Threads of " (shown(&name(&waits.place.process))) " were "
        a href="#flames" data-profile="wait" data-search=[waits.wait.function.as_deref().map(shown)] {
            (shown(&waits::blocked(&waits.wait, "")))
        }
        " for " (duration(waits.total_ns)) " in all, and for " (duration(waits.max_ns)) " at the longest."
    } };
    (!is_stall).then(|| item("Waits", false, body))
}

/// The site that grows fastest, or without one the site with the most at the peak.
fn memory(report: &Report) -> Option<Markup> {
    let sites = report.heap.as_ref()?.sites.iter();
    let site = sites.max_by_key(|site| (site.growth_bytes_per_second, site.peak_bytes))?;
    let profile = if site.live_bytes > 0 { "live" } else { "alloc" };
    let body = html! { p {
        (flame_link(profile, &site.function, &site.short_name))
        @if let Some(rate) = site.growth_bytes_per_second { " keeps growing, by " (ByteSize(rate)) " a second, and" }
        " had " (ByteSize(site.peak_bytes)) " live at the peak and " (ByteSize(site.live_bytes)) " at the end."
    } };
    Some(item("Heap", site.growth_bytes_per_second.is_some(), body))
}

fn flaws(report: &Report) -> Option<Markup> {
    let flaws = summary::all_flaws(report);
    let body = html! { p {
        (shown(flaws.first()?))
        @if flaws.len() > 1 { ", and " a href="#quality" { (counted(flaws.len() as u64 - 1, "more remark")) } }
    } };
    Some(item("Quality", false, body))
}
