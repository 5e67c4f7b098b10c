//! The range, mean and last value of each series of each counter.

use crate::names::Name;
use crate::report::contents::CounterSummary;
use crate::timeline::{Outline, ResolvedEvent};
use rustc_hash::FxHashMap;

const MAX_SERIES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Series {
    pid: u64,
    name: Name,
    series: Name,
    id: u64,
}

struct SeriesSums {
    count: u64,
    sum: f64,
    min: f64,
    max: f64,
    /// The time and the value of the latest event.
    last: (u64, f64),
}

#[derive(Default)]
pub(super) struct Counters(FxHashMap<Series, SeriesSums>);

impl Counters {
    #[inline(never)]
    pub fn add(&mut self, resolved: ResolvedEvent) {
        let ResolvedEvent { event, tables, names, time, thread } = resolved;
        let name = names.of(event.name, tables);
        for argument in event.arguments.iter() {
            let Some(value) = argument.value.as_number().filter(|value| value.is_finite()) else {
                continue;
            };
            let key = Series {
                pid: thread.pid,
                name,
                series: names.of(argument.name, tables),
                id: event.detail,
            };
            if let Some(sums) = self.0.get_mut(&key) {
                (sums.count, sums.sum) = (sums.count + 1, sums.sum + value);
                (sums.min, sums.max) = (sums.min.min(value), sums.max.max(value));
                if time >= sums.last.0 {
                    sums.last = (time, value);
                }
            } else if !self.is_full() {
                let first = SeriesSums {
                    count: 1,
                    sum: value,
                    min: value,
                    max: value,
                    last: (time, value),
                };
                self.0.insert(key, first);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_SERIES
    }

    pub fn summaries(&self, outline: &Outline) -> Vec<CounterSummary> {
        let summaries = self.0.iter().map(|(key, sums)| CounterSummary {
            name: outline.names.text(key.name),
            series: outline.names.text(key.series),
            id: key.id,
            process: outline.process_table.process_label(key.pid),
            pid: outline.process_table.kernel_id(key.pid),
            count: sums.count,
            min: sums.min,
            mean: sums.sum / sums.count as f64,
            max: sums.max,
            last: sums.last.1,
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by_cached_key(|one| (one.name.clone(), one.series.clone(), one.pid, one.id));
        summaries
    }
}
