//! A comparison of two traces as text.

use super::layout::{Page, SpanTitles};
use crate::units::{count, counted, duration};
use fxtrace_analysis::report::{Comparison, SpanSummary, Verdict};

pub fn describe(comparison: &Comparison, top: usize) -> String {
    let &Comparison { ref changes, limit_percent, slower, judged } = comparison;
    let titles = SpanTitles::new(changes.iter().filter_map(|change| change.new));
    let rows = changes.iter().map(|change| {
        let both = |figure: fn(&SpanSummary) -> String| {
            [change.baseline, change.new].map(|side| side.map_or("-".to_owned(), figure))
        };
        let [old_p50, p50] = both(|span| duration(span.p50_ns));
        let [old_p99, p99] = both(|span| duration(span.p99_ns));
        let [old_count, new_count] = both(|span| count(span.count));
        let percent = change.percent.map_or(String::new(), |percent| format!("{percent:+.1}%"));
        let verdict = match change.verdict {
            Verdict::Slower => "SLOWER",
            Verdict::Faster => "faster",
            Verdict::Noisy => "noisy",
            Verdict::Same => "same",
            Verdict::TooFew => "too few",
            Verdict::New => "new",
            Verdict::Gone => "gone",
        };
        [
            verdict.to_owned(),
            percent,
            old_p50,
            p50,
            old_p99,
            p99,
            old_count,
            new_count,
            change.new.or(change.baseline).map_or(String::new(), |span| titles.of(span)),
        ]
    });

    let mut page = Page::default();
    let columns = [
        "",
        "change",
        "old p50",
        "new p50",
        "old p99",
        "new p99",
        "old count",
        "new count",
        "name",
    ];
    page.table(columns, rows, top.max(slower));
    page.heading(format!(
        "Of {} compared, {slower} got more than {limit_percent}% slower.",
        counted(judged as u64, "span name")
    ));
    page.into_text()
}
