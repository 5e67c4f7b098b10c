//! What a page draws beyond a report's tables: latency over time, and flame graphs.

mod choice;
mod flames;
mod latency;

pub use choice::stands_out;
pub use flames::{FlameFunction, FlameGraph, FlameTree, MAX_FLAME_FRAMES};
pub use latency::{BANDS_PER_OCTAVE, COLUMNS, Latency};

use super::contents::{Query, Report, Slowest};
use super::explain::{Explanation, Subject};
use super::sums::{Subjects, Sums};
use crate::convert::build_all_profiles;
use crate::error::Result;
use crate::timeline::{Outline, Timeline};
use rustc_hash::FxHashMap;

/// What a page draws beyond a report's tables.
#[derive(Debug, Default)]
pub struct Charts {
    /// One for each of the report's rows of spans.
    pub latency: Vec<Latency>,
    /// One for each profile that the trace has.
    pub flame_graphs: Vec<FlameGraph>,
    /// The rows of the slowest spans, by start and duration.
    rows: FxHashMap<(u64, u64), Vec<usize>>,
}

impl Charts {
    /// Fills in the charts, and the `subjects` unless the query names those. The names of `outline` keep
    /// their numbers.
    pub(super) fn read(
        &mut self,
        timeline: &mut Timeline,
        report: &Report,
        query: &Query,
        outline: &mut Outline,
        subjects: &mut Subjects,
    ) -> Result<()> {
        let per_row = query.slowest.as_ref().map(|slowest| slowest.count);
        let (processes, time) = (&outline.process_table, outline.time.clone());
        let counter =
            latency::Counter::new(&report.spans, &query.group_by, processes, time, per_row);
        let (counter, again) = timeline.replay(counter, std::mem::take(&mut outline.names))?;
        (self.latency, outline.names) = (counter.rows, again.names);
        for (row, latency) in self.latency.iter().enumerate() {
            for (span, _) in &latency.slowest {
                let at_ns = span.start.saturating_sub(outline.time.start);
                self.rows.entry((at_ns, span.duration())).or_default().push(row);
            }
        }
        let profiles = build_all_profiles(timeline)?.into_iter();
        self.flame_graphs =
            profiles.map(|(name, profile)| FlameGraph::new(name, &profile)).collect();
        if query.slowest.is_some() {
            return Ok(());
        }
        let chosen = choice::choose(&report.spans, &self.latency, &report.trace);
        subjects.slowest = chosen.iter().map(|(span, _)| Subject::Span(*span)).collect();
        // The name of the worst outlier gets the contrast that `--span` would give it.
        if let Some((worst, _)) = chosen.iter().find(|(_, is_outlier)| *is_outlier) {
            let slowest = Some(Slowest { span: Some(outline.names.text(worst.label)), count: 1 });
            let query = Query { slowest, ..Query::default() };
            let (sums, again) = timeline.replay(Sums::new(&query), outline.names.clone())?;
            subjects.cohorts = sums.finish(&again).1.cohorts;
        }
        Ok(())
    }

    /// The place in the report's spans of the row that `span` is one of the slowest of.
    pub fn row_of(&self, span: &Explanation, report: &Report) -> Option<usize> {
        self.row(&span.name, span.at_ns, span.duration_ns, report)
    }

    /// The start and duration of `span` or of its child, if that is one of the slowest of `row`.
    pub fn part_in_row(
        &self,
        span: &Explanation,
        row: usize,
        report: &Report,
    ) -> Option<(u64, u64)> {
        let children = span
            .children
            .iter()
            .map(|it| (&it.name, span.at_ns.saturating_add(it.offset_ns), it.duration_ns));
        let mut parts = [(&span.name, span.at_ns, span.duration_ns)].into_iter().chain(children);
        let found = parts.find(|(name, at_ns, duration_ns)| {
            self.row(name, *at_ns, *duration_ns, report) == Some(row)
        });
        found.map(|(_, at_ns, duration_ns)| (at_ns, duration_ns))
    }

    fn row(&self, name: &str, at_ns: u64, duration_ns: u64, report: &Report) -> Option<usize> {
        let rows = self.rows.get(&(at_ns, duration_ns))?;
        rows.iter().copied().find(|row| report.spans[*row].is_called(name))
    }
}
