//! A report as one HTML file, which loads nothing.
//!
//! The page computes no result of its own, and takes its sentences and tables from the terminal's report.
//! `maud` escapes every text, and only the page's own style and scripts, and JSON without a `<`, bypass it.

mod blocks;
mod findings;
mod flames;
mod latency;
mod waterfall;

use super::layout::Block;
use super::{contrast, summary};
use blocks::{cards, printed, shown};
use fxtrace_analysis::report::{Charts, MAX_FLAME_FRAMES, Report};
use maud::{DOCTYPE, Markup, PreEscaped, html};

const MAX_BYTES: usize = 9_500_000;
/// The browser holds the page to this, whatever a trace might smuggle in.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
/// Further waterfalls are folded away.
const OPEN_WATERFALLS: usize = 2;

/// `comparison` is the terminal's, if there is a baseline. Each part that takes more than its share of
/// [`MAX_BYTES`] shows less.
pub fn page(report: &Report, charts: &Charts, comparison: &[Block], top: usize) -> String {
    let title = shown(report.trace.scan.name.rsplit('/').next().unwrap_or_default());
    let sections = [
        ("findings", "Findings", fitted(5, top, |rows| findings::section(report, charts, rows))),
        (
            "comparison",
            "Comparison",
            fitted(5, comparison.len().max(top), |rows| compared(comparison, rows)),
        ),
        ("latency", "Latency", fitted(15, 60, |most| latency::section(report, charts, most))),
        ("slow", "Slow spans", fitted(25, 200, |rows| slow_spans(report, rows))),
        (
            "flames",
            "Flame graphs",
            fitted(35, MAX_FLAME_FRAMES, |frames| flames::section(&charts.flame_graphs, frames)),
        ),
        (
            "tables",
            "Tables",
            fitted(10, top, |rows| cards(&printed(|page| summary::tables(page, report, rows)))),
        ),
        ("quality", "Quality", fitted(4, 2000, |rows| quality(report, rows))),
    ];
    let sections: Vec<_> = sections.into_iter().filter(|(.., body)| !body.0.is_empty()).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " - fxtrace report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    @for block in printed(|page| summary::overview(page, report)) {
                        @if let Block::Heading(text) | Block::Line(text) = block { p.dim { (shown(&text)) } }
                    }
                }
                nav { div {
                    @for (id, heading, _) in &sections { a href={ "#" (id) } { (heading) } }
                    button #theme hidden { "Light / dark" }
                } }
                main { @for (id, heading, body) in &sections { section id=(id) { h2 { (heading) } (body) } } }
                script { (PreEscaped(include_str!("page.js"))) }
                @if !charts.flame_graphs.is_empty() { script { (PreEscaped(include_str!("flame.js"))) } }
            }
        }
    };
    page.into_string()
}

/// Renders a section with `limit`, and with less until the section takes at most `percent` of the page.
fn fitted(percent: usize, mut limit: usize, render: impl Fn(usize) -> Markup) -> Markup {
    let room = MAX_BYTES / 100 * percent;
    let mut section = render(limit);
    if section.0.len() <= room {
        return section;
    }
    while section.0.len() > room && limit > 0 {
        limit = (limit as f64 * (room as f64 / section.0.len() as f64).min(0.75)) as usize;
        section = render(limit);
    }
    html! {
        @if section.0.len() <= room { (section) }
        p.dim { "This part is shortened to keep the page small. The terminal, --json and trace convert give all of it." }
    }
}

fn compared(comparison: &[Block], rows: usize) -> Markup {
    let mut blocks = comparison[..comparison.len().min(rows)].to_vec();
    blocks.iter_mut().for_each(|block| block.truncate(rows));
    cards(&blocks)
}

/// With fewer `rows` in each waterfall, there are also fewer waterfalls.
fn slow_spans(report: &Report, rows: usize) -> Markup {
    let fired = report.triggers.iter().zip(1..).filter_map(|(trigger, rank)| {
        Some((format!("trigger-{rank}"), "Trigger:".to_owned(), trigger.span.as_ref()?))
    });
    let slowest = report
        .slowest
        .iter()
        .zip(1..)
        .map(|(span, rank)| (format!("slow-{rank}"), format!("#{rank}"), span));
    let spans: Vec<_> = fired.chain(slowest).take(rows.saturating_mul(5)).collect();
    html! {
        @if !spans.is_empty() { (waterfall::key()) }
        @for (at, (id, label, span)) in spans.iter().enumerate() {
            (waterfall::card(id, label, span, at < OPEN_WATERFALLS, rows))
        }
        @if let Some(it) = &report.contrast {
            div #contrast { (cards(&printed(|page| contrast::describe(page, it)))) }
        }
    }
}

fn quality(report: &Report, rows: usize) -> Markup {
    let flaws = summary::quality(report);
    html! { div.card { @for flaw in flaws.iter().take(rows) { p.text { (shown(flaw)) } } } }
}
