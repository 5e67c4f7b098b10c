//! For each row of spans: a heat map of durations over time, and beside it their distribution.

use super::blocks::shown;
use crate::reading::report::layout::name;
use crate::units::{count, counted, duration, moment};
use fxtrace_analysis::report::{BANDS_PER_OCTAVE, COLUMNS, Charts, Latency, Report, SpanSummary};
use maud::{Markup, html};
use std::fmt::Write;
use std::ops::Range;

/// The charts' geometry, in pixels.
const LEFT: usize = 52;
const CELL_WIDTH: usize = 6;
const RIGHT: usize = LEFT + COLUMNS * CELL_WIDTH;
const BARS_LEFT: usize = RIGHT + 14;
const BARS_WIDTH: usize = 110;
const HEIGHT: f64 = 84.0;
const VIEW_BOX: &str = "0 -6 930 108";

const MAX_CELL_ROWS: usize = 21;
/// Even spans that all take the same time get an axis of this many bands.
const MIN_BANDS: usize = 24;
const SHADES: usize = 6;
/// Further charts are folded away.
const OPEN_CHARTS: usize = 3;
/// A chart of fewer spans shows little, and comes last.
const FEW_SPANS: u64 = 5;

/// The rows with a slow span come first, then other outermost spans, and then those inside them.
pub fn section(report: &Report, charts: &Charts, most: usize) -> Markup {
    let mut rows: Vec<_> =
        (0..report.spans.len()).filter(|row| !charts.latency[*row].bands.is_empty()).collect();
    let slow_rows: Vec<_> = report.slowest.iter().map(|span| charts.row_of(span, report)).collect();
    rows.sort_by_key(|row| {
        let first_slow = slow_rows.iter().position(|slow| *slow == Some(*row));
        (
            report.spans[*row].count < FEW_SPANS,
            first_slow.unwrap_or(usize::MAX),
            charts.latency[*row].outermost == 0,
        )
    });
    rows.truncate(most);
    let (open, folded) = rows.split_at(rows.len().min(OPEN_CHARTS));
    html! {
        @if !rows.is_empty() {
            p.dim {
                "Each span's duration by the time at which it began: the stronger the colour, the more spans. "
                "The bars on the right count them by duration. A ring leads to an explanation."
            }
            div.card {
                @for row in open { (chart(report, charts, *row)) }
                @if !folded.is_empty() {
                    details.more {
                        summary { (counted(folded.len() as u64, "more chart")) }
                        @for row in folded { (chart(report, charts, *row)) }
                    }
                }
            }
        }
    }
}

fn chart(report: &Report, charts: &Charts, row: usize) -> Markup {
    let (spans, trace_ns) = (&report.spans[row], report.trace.duration_ns);
    let ring = |(span, rank)| Some((charts.part_in_row(span, row, report)?, rank));
    let rings: Vec<_> = report.slowest.iter().zip(1..).filter_map(ring).collect();
    let longest_ns =
        rings.iter().map(|((_, duration_ns), _)| *duration_ns).fold(spans.max_ns, u64::max);
    let grid = Grid::new(&charts.latency[row], longest_ns);
    let x = |nanos: u64| {
        tenths(LEFT as f64 + (RIGHT - LEFT) as f64 * nanos as f64 / trace_ns.max(1) as f64)
    };
    let quantiles = [("p50", spans.p50_ns), ("p99", spans.p99_ns)];
    let are_apart = grid.y(spans.p50_ns) - grid.y(spans.p99_ns) > 10.0;
    html! {
        div.latency {
            (summary(spans))
            svg viewBox=(VIEW_BOX) role="group" aria-label={ "Durations of " (shown(&name(&spans.title()))) } {
                @for nanos in grid.ticks() {
                    path.grid d={ "M" (LEFT) " " (grid.y(nanos)) "H" (RIGHT) } {}
                    text x=(LEFT - 5) y=(grid.y(nanos)) dy="4" text-anchor="end" { (round(nanos)) }
                }
                @for nanos in time_ticks(trace_ns) {
                    text x=(x(nanos)) y=(HEIGHT + 13.0) text-anchor="middle" { (round(nanos)) }
                }
                path.grid d={ "M" (LEFT) " 0V" (HEIGHT) "H" (RIGHT) "V0" } {}
                @for (shade, cells) in grid.shades().iter().enumerate() {
                    path.cells d=(cells) opacity=(tenths(0.3 + 0.7 * shade as f64 / (SHADES - 1) as f64)) {}
                }
                (grid.bars())
                @for (label, nanos) in &quantiles[..1 + usize::from(are_apart)] {
                    path.quantile d={ "M" (BARS_LEFT) " " (grid.y(*nanos)) "h" (BARS_WIDTH + 4) } {}
                    text x=(BARS_LEFT + BARS_WIDTH + 8) y=(grid.y(*nanos)) dy="4" { (label) }
                }
                @for ((at_ns, duration_ns), rank) in rings {
                    a href={ "#slow-" (rank) } {
                        title { "#" (rank) ": " (duration(duration_ns)) " from " (moment(at_ns)) }
                        circle cx=(x(at_ns)) cy=(grid.y(duration_ns)) r="6" {}
                    }
                }
            }
        }
    }
}

fn summary(spans: &SpanSummary) -> Markup {
    html! {
        div {
            h3 {
                (shown(&name(&spans.title())))
                @if let Some(program) = &spans.program { " " span.dim { (shown(&name(program))) } }
            }
            dl {
                dt { "count" } dd { (count(spans.count)) }
                @for (label, nanos) in [("p50", spans.p50_ns), ("p99", spans.p99_ns), ("max", spans.max_ns)] {
                    dt { (label) } dd { (duration(nanos)) }
                }
            }
            @if spans.unfinished > 0 { (count(spans.unfinished)) " unfinished" }
        }
    }
}

/// A latency's bands, joined into rows of cells. The shortest durations come first.
struct Grid {
    bands: Range<usize>,
    rows: Vec<[u64; COLUMNS]>,
}

impl Grid {
    fn new(latency: &Latency, longest_ns: u64) -> Self {
        let first = latency.bands.iter().position(Option::is_some).unwrap_or(0);
        let used = latency.bands.len().max(band(longest_ns) as usize + 1) - first;
        let first = first.saturating_sub(MIN_BANDS.saturating_sub(used) / 2);
        let length = used.max(MIN_BANDS);
        let per_row = length.div_ceil(MAX_CELL_ROWS);
        let mut rows = vec![[0; COLUMNS]; length.div_ceil(per_row)];
        for (at, columns) in latency.bands[first..].iter().enumerate() {
            for (sum, spans) in
                rows[at / per_row].iter_mut().zip(columns.iter().flat_map(|it| it.iter()))
            {
                *sum += spans;
            }
        }
        Self { bands: first..first + rows.len() * per_row, rows }
    }

    fn y(&self, nanos: u64) -> f64 {
        tenths(HEIGHT * (self.bands.end as f64 - band(nanos)) / self.bands.len() as f64)
    }

    fn row_height(&self) -> f64 {
        HEIGHT / self.rows.len() as f64
    }

    fn row_top(&self, row: usize) -> f64 {
        tenths(HEIGHT - (row + 1) as f64 * self.row_height())
    }

    /// Round durations on the axis, no closer than their labels are high.
    fn ticks(&self) -> Vec<u64> {
        let on_axis = round_durations().filter(|nanos| (0.0..=HEIGHT).contains(&self.y(*nanos)));
        let mut ticks: Vec<_> = on_axis.collect();
        if ticks.len() > 5 {
            ticks.retain(|nanos| 10u64.pow(nanos.ilog10()) == *nanos);
        }
        ticks.iter().copied().step_by(ticks.len().div_ceil(5).max(1)).collect()
    }

    /// One path for each shade, which goes by the logarithm of a cell's count.
    fn shades(&self) -> [String; SHADES] {
        let most = self.rows.iter().flatten().copied().fold(2, u64::max) as f64;
        let (mut paths, height) = (<[String; SHADES]>::default(), tenths(self.row_height()));
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, spans) in cells.iter().enumerate().filter(|(_, spans)| **spans > 0) {
                let path =
                    &mut paths[((*spans as f64).log(most) * (SHADES - 1) as f64).round() as usize];
                let (x, y) = (LEFT + column * CELL_WIDTH, self.row_top(row));
                let _ = write!(path, "M{x} {y}h{CELL_WIDTH}v{height}h-{CELL_WIDTH}z");
            }
        }
        paths
    }

    /// A bar is never too short to see, since the rare durations are the ones of interest.
    fn bars(&self) -> Markup {
        let totals: Vec<u64> = self.rows.iter().map(|cells| cells.iter().sum()).collect();
        let most = totals.iter().copied().fold(1, u64::max) as f64;
        let edge = |row: usize| {
            let band = self.bands.start + row * self.bands.len() / self.rows.len();
            duration((band as f64 / BANDS_PER_OCTAVE).exp2() as u64)
        };
        html! {
            @for (row, spans) in totals.iter().enumerate().filter(|(_, spans)| **spans > 0) {
                @let width = tenths(*spans as f64 / most * BARS_WIDTH as f64).max(2.0);
                rect.cells x=(BARS_LEFT) y=(self.row_top(row)) width=(width) height=(tenths(self.row_height() - 0.6)) {
                    title { (counted(*spans, "span")) " of " (edge(row)) " to " (edge(row + 1)) }
                }
            }
        }
    }
}

fn band(nanos: u64) -> f64 {
    (nanos.max(1) as f64).log2() * BANDS_PER_OCTAVE
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// 1, 2, 5, 10 ns and so on.
fn round_durations() -> impl Iterator<Item = u64> {
    (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)))
}

fn time_ticks(length_ns: u64) -> impl Iterator<Item = u64> {
    let step = round_durations().find(|step| length_ns / step < 9).unwrap_or(u64::MAX);
    (0..=length_ns / step).map(move |tick| tick * step)
}

/// A duration without trailing zeros.
fn round(nanos: u64) -> String {
    match duration(nanos).split_once(' ') {
        Some(("0", _)) | None => "0".to_owned(),
        Some((number, unit)) => format!("{} {unit}", number.parse::<f64>().unwrap_or_default()),
    }
}
