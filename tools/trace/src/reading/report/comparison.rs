//! A comparison of two traces as text.

use super::layout::{Page, SpanTitles, name};
use super::profiles::{amount, measure};
use crate::units::{count, counted, duration, percent};
use fxtrace_analysis::report::{Change, Comparison, ProfileChange, SpanSummary, Verdict, Weights};

pub fn describe(comparison: &Comparison, top: usize) -> Page {
    let &Comparison { ref changes, ref profiles, ref contrast, limit_percent, slower, judged } =
        comparison;
    let mut page = Page::default();
    if !changes.is_empty() {
        span_table(&mut page, changes, top.max(slower));
    }
    contrast.iter().for_each(|contrast| super::contrast::describe(&mut page, contrast));
    profiles.iter().for_each(|profile| function_table(&mut page, profile, top));
    page.heading(format!(
        "Of {} compared, {slower} got more than {limit_percent}% slower.",
        counted(judged as u64, if changes.is_empty() { "profile" } else { "span name" })
    ));
    page
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "SLOWER",
        Verdict::Faster => "faster",
        Verdict::Noisy => "noisy",
        Verdict::Same => "same",
        Verdict::TooFew => "too few",
        Verdict::New => "new",
        Verdict::Gone => "gone",
    }
}

fn span_table(page: &mut Page, changes: &[Change], top: usize) {
    let titles = SpanTitles::new(changes.iter().filter_map(|change| change.new));
    let rows = changes.iter().map(|change| {
        let both = |figure: fn(&SpanSummary) -> String| {
            [change.baseline, change.new].map(|side| side.map_or("-".to_owned(), figure))
        };
        let [old_p50, p50] = both(|span| duration(span.p50_ns));
        let [old_p99, p99] = both(|span| duration(span.p99_ns));
        let [old_count, new_count] = both(|span| count(span.count));
        let judged = |verdict, percent: Option<f64>| match percent {
            Some(percent) => format!("{percent:+.1}% {:<6}", word(verdict)),
            None => format!("{:<6}", word(verdict)),
        };
        [
            old_p50,
            p50,
            judged(change.p50_verdict, change.percent),
            old_p99,
            p99,
            judged(change.p99_verdict, change.p99_percent),
            old_count,
            new_count,
            change.new.or(change.baseline).map_or(String::new(), |span| titles.of(span)),
        ]
    });
    let columns =
        ["old p50", "new p50", "", "old p99", "new p99", "", "old count", "new count", "name"];
    page.table(columns, rows, top);
}

fn function_table(page: &mut Page, profile: &ProfileChange, top: usize) {
    let ProfileChange { kind, unit, verdict, weight, functions } = profile;
    let change = |Weights { baseline, new }: Weights| {
        format!(
            "{}{}",
            if new < baseline { '-' } else { '+' },
            amount(new.abs_diff(baseline), unit)
        )
    };
    let word = |verdict| match verdict {
        Verdict::Slower => "MORE",
        Verdict::Faster => "less",
        verdict => word(verdict),
    };
    page.heading(format!(
        "Functions by the change in self {}, which went from {} to {} in all: {}",
        measure(kind, unit),
        amount(weight.baseline, unit),
        amount(weight.new, unit),
        word(*verdict)
    ));
    let changed: Vec<_> = functions.iter().filter(|it| it.verdict < Verdict::Noisy).collect();
    if changed.is_empty() {
        return page.line("  none changed by more than the limit and than sampling explains");
    }
    let rows = changed.into_iter().map(|function| {
        let Weights { baseline, new } = function.self_weight;
        [
            word(function.verdict).to_owned(),
            change(function.self_weight),
            amount(baseline, unit),
            amount(new, unit),
            percent(baseline, weight.baseline),
            percent(new, weight.new),
            change(function.total_weight),
            format!("{}  {}", name(function.short_name), function.module),
        ]
    });
    let columns =
        ["", "change", "old", "new", "old share", "new share", "with callees", "function"];
    page.table(columns, rows, top);
}
