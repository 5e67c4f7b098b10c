//! The first pass of a report: totals, and the instances worth a closer look.

use super::explain::Subject;
use super::{
    CounterSummary, FunctionSummary, Overview, Quality, Report, Slowest, SpanSummary, Trigger,
};
use crate::histogram::Histogram;
use crate::names::{Name, Names};
use crate::stacks::{Tally, file_name, function_of};
use crate::timeline::{Analysis, Ending, Seen, Span, SpanKind, Survey};
use fxtrace_format::conventions as own;
use fxtrace_format::reader::Entry;
use fxtrace_format::record::{EventKind, Metadata, Record, Value};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Sample};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;

const MAX_COUNTER_SERIES: usize = 100_000;
const MAX_TRIGGERS: usize = 1000;
/// The normal distribution's two-sided 99% point.
const Z_99: f64 = 2.576;

#[derive(Default)]
struct SpanSums {
    durations: Histogram,
    total_ns: u64,
    self_ns: u64,
    async_ns: u64,
    has_polls: bool,
    unfinished: u64,
    longest_unfinished_ns: u64,
}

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
    last: (u64, f64),
}

#[derive(Default)]
struct FunctionSums {
    self_samples: u64,
    total_samples: u64,
    /// The stack that last counted it, so that recursion counts once.
    last_stack: u64,
}

struct Fired {
    time: u64,
    pid: u64,
    cause: String,
    /// Its name and start.
    span: Option<(Name, u64)>,
}

#[derive(Default)]
pub(super) struct Sums<'a> {
    wanted: Option<&'a Slowest>,
    /// Longest first.
    slowest: Vec<Span>,
    /// A shorter span has no chance of a place in `slowest`.
    slowest_from_ns: u64,
    spans: Vec<SpanSums>,
    counters: FxHashMap<Series, SeriesSums>,
    tally: Tally,
    /// Places in `function_sums`, by function and module.
    functions: FxHashMap<(String, String), usize>,
    function_sums: Vec<FunctionSums>,
    stacks_counted: u64,
    fired: Vec<Fired>,
    /// Each profiler's latest CPU time and sampled time.
    coverage: FxHashMap<u64, (u64, u64)>,
    quality: Quality,
}

impl<'a> Sums<'a> {
    pub fn new(wanted: Option<&'a Slowest>) -> Self {
        Self { wanted, slowest_from_ns: wanted.map_or(u64::MAX, |_| 0), ..Self::default() }
    }

    pub fn slowest(&self) -> impl Iterator<Item = Span> {
        self.slowest.iter().copied()
    }

    /// What to look at for each of the report's triggers.
    pub fn fired(&self) -> impl Iterator<Item = Subject> {
        self.fired.iter().map(|fired| match fired.span {
            Some((name, start)) => {
                let longest_ns = self.spans.get(name.index()).map_or(0, SpanSums::longest_ns);
                let longest_ns = longest_ns.max(fired.time.saturating_sub(start));
                Subject::Begun { name, pid: fired.pid, start, longest_ns }
            }
            None => Subject::Moment(fired.time),
        })
    }

    /// The longest duration of each name, by [`Name::index`].
    pub fn into_longest(self) -> Vec<u64> {
        self.spans.iter().map(SpanSums::longest_ns).collect()
    }

    pub fn report(&mut self, survey: &Survey) -> Report {
        self.count_stacks();
        self.fired.sort_by_key(|fired| fired.time);
        let (directory, start_ns) = (&survey.directory, survey.time.start);
        let hosts: BTreeSet<_> =
            directory.processes.keys().filter_map(|pid| directory.host(*pid)).collect();
        let triggers = self.fired.iter().map(|fired| Trigger {
            cause: fired.cause.clone(),
            at_ns: fired.time - start_ns,
            process: directory.process_label(fired.pid),
            pid: fired.pid,
            span: None,
            open_spans: Vec::new(),
        });
        let is_real = |thread: &&fxtrace_format::record::Thread| {
            thread.tid.checked_sub(own::FIRST_MADE_UP_TID) != Some(thread.pid)
        };
        Report {
            triggers: triggers.collect(),
            trace: Overview {
                hosts: hosts.into_iter().map(str::to_owned).collect(),
                start_ns,
                start_unix_ns: survey.unix_ns(start_ns),
                duration_ns: survey.time.end - start_ns,
                processes: directory.processes.len(),
                threads: directory.threads.keys().filter(is_real).count(),
                samples: survey.samples,
                scan: survey.scan.clone(),
            },
            slowest: Vec::new(),
            spans: self.span_summaries(&survey.names),
            functions: self.function_summaries(),
            counters: self.counter_summaries(survey),
            quality: self.take_quality(survey),
        }
    }

    fn take_quality(&mut self, survey: &Survey) -> Quality {
        let sums_of = |name: Name| self.spans.get(name.index()).filter(|sums| sums.is_used());
        let caveats = [
            (
                sums_of(Name::OTHER).is_some(),
                "past 200,000 distinct names, the rest count as `(other names)`",
            ),
            (
                self.counters.len() >= MAX_COUNTER_SERIES,
                "only the first 100,000 counter series are listed",
            ),
            (
                survey.is_approximate,
                "events are out of order, which takes a second pass; save this stream to a file for exact figures",
            ),
        ];
        let waits = sums_of(Name::WAIT_SPAN);
        Quality {
            unfinished_spans: self.spans.iter().map(|sums| sums.unfinished).sum(),
            cpu_ns: self.coverage.values().map(|times| times.0).fold(0, u64::saturating_add),
            sampled_ns: self.coverage.values().map(|times| times.1).fold(0, u64::saturating_add),
            ends_without_begin: survey.ends_without_begin,
            tracing_waits: waits.map_or(0, |waits| waits.durations.count()),
            tracing_wait_ns: waits.map_or(0, |waits| waits.total_ns),
            caveats: caveats
                .iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, text)| text.to_string())
                .collect(),
            ..std::mem::take(&mut self.quality)
        }
    }

    fn span_summaries(&self, names: &Names) -> Vec<SpanSummary> {
        let used = names.all().zip(&self.spans).filter(|(_, sums)| sums.is_used());
        let mut summaries: Vec<_> =
            used.map(|(name, sums)| sums.summary(names.text(name))).collect();
        summaries
            .sort_by(|one, other| (other.total_ns, &one.name).cmp(&(one.total_ns, &other.name)));
        summaries
    }

    fn function_summaries(&mut self) -> Vec<FunctionSummary> {
        let summaries = self.functions.drain().map(|((function, module), place)| FunctionSummary {
            function,
            module,
            self_samples: self.function_sums[place].self_samples,
            total_samples: self.function_sums[place].total_samples,
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by_cached_key(|one| {
            (Reverse((one.self_samples, one.total_samples)), one.function.clone())
        });
        summaries
    }

    fn counter_summaries(&self, survey: &Survey) -> Vec<CounterSummary> {
        let summaries = self.counters.iter().map(|(key, sums)| CounterSummary {
            name: survey.names.text(key.name),
            series: survey.names.text(key.series),
            id: key.id,
            process: survey.directory.process_label(key.pid),
            pid: key.pid,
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

    fn count_stacks(&mut self) {
        // Stacks share their frames, so each is looked up by name only once.
        let mut places = FxHashMap::default();
        for (_, stack, count) in self.tally.take() {
            self.stacks_counted += 1;
            if let Some(root) =
                stack.first().filter(|root| root.function.starts_with(CUT_STACK_PREFIX))
            {
                *self.quality.cut_stacks.entry(root.function.clone()).or_default() += count;
            }
            for (depth, frame) in stack.iter().enumerate() {
                let place = *places.entry(std::sync::Arc::as_ptr(frame)).or_insert_with(|| {
                    let key =
                        (function_of(frame).into_owned(), file_name(&frame.module.path).to_owned());
                    *self.functions.entry(key).or_insert_with(|| {
                        self.function_sums.push(FunctionSums::default());
                        self.function_sums.len() - 1
                    })
                });
                let sums = &mut self.function_sums[place];
                if std::mem::replace(&mut sums.last_stack, self.stacks_counted)
                    != self.stacks_counted
                {
                    sums.total_samples += count;
                }
                if depth + 1 == stack.len() {
                    sums.self_samples += count;
                }
            }
        }
    }

    #[inline(never)]
    fn consider(&mut self, span: &Span, names: &Names) {
        let Some(wanted) = self.wanted else { return };
        if wanted.span.as_ref().is_some_and(|name| name.as_bytes() != names.bytes(span.name)) {
            return;
        }
        let place = self.slowest.partition_point(|slower| slower.duration() >= span.duration());
        self.slowest.insert(place, *span);
        self.slowest.truncate(wanted.count);
        if self.slowest.len() == wanted.count {
            self.slowest_from_ns =
                self.slowest.last().map_or(u64::MAX, |last| last.duration().saturating_add(1));
        }
    }

    #[inline(never)]
    fn count_counter(&mut self, seen: Seen) {
        let Seen { event, tables, names, time, thread } = seen;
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
            if let Some(sums) = self.counters.get_mut(&key) {
                (sums.count, sums.sum) = (sums.count + 1, sums.sum + value);
                (sums.min, sums.max) = (sums.min.min(value), sums.max.max(value));
                if time >= sums.last.0 {
                    sums.last = (time, value);
                }
            } else if self.counters.len() < MAX_COUNTER_SERIES {
                let first = SeriesSums {
                    count: 1,
                    sum: value,
                    min: value,
                    max: value,
                    last: (time, value),
                };
                self.counters.insert(key, first);
            }
        }
    }

    /// Reads an instant that tracing itself wrote.
    #[cold]
    fn read_note(&mut self, seen: Seen) {
        let Seen { event, tables, names, time, thread } = seen;
        let argument = |name| tables.argument(event.arguments, name);
        let number = |name| argument(name).and_then(Value::as_u64);
        let text = |name| match argument(name) {
            Some(Value::String(text)) => Some(tables.text(text).into_owned()),
            _ => None,
        };
        let cause = text(own::CAUSE_ARGUMENT).unwrap_or_else(|| "unknown".to_owned());
        let losses = match &*tables.text(event.name) {
            own::DROPPED_EVENTS => &mut self.quality.dropped_events,
            own::LOST_SAMPLES => &mut self.quality.lost_samples,
            own::SAMPLING_COVERAGE => {
                let latest = self.coverage.entry(thread.pid).or_default();
                *latest =
                    number("cpu_ns").zip(number("sampled_ns")).unwrap_or_default().max(*latest);
                return;
            }
            own::TRIGGER if self.fired.len() < MAX_TRIGGERS => {
                let name =
                    text(own::TRIGGER_SPAN_ARGUMENT).map(|name| names.of_text(name.as_bytes()));
                let span = name.zip(number(own::TRIGGER_BEGIN_ARGUMENT));
                return self.fired.push(Fired { time, pid: thread.pid, cause, span });
            }
            _ => return,
        };
        let lost = losses.entry(cause).or_default();
        *lost = lost.saturating_add(number(own::COUNT_ARGUMENT).unwrap_or(0));
    }
}

impl SpanSums {
    fn is_used(&self) -> bool {
        self.durations.count() + self.unfinished > 0
    }

    fn longest_ns(&self) -> u64 {
        self.durations.max().max(self.longest_unfinished_ns)
    }

    fn summary(&self, name: String) -> SpanSummary {
        let count = self.durations.count();
        let (middle, spread) = (count as f64 / 2.0, Z_99 * (count as f64).sqrt() / 2.0);
        let ranks = [(middle - spread).floor(), (middle + spread).ceil() + 1.0];
        SpanSummary {
            name,
            count,
            unfinished: self.unfinished,
            total_ns: self.total_ns,
            self_ns: self.self_ns.saturating_add(if self.has_polls { 0 } else { self.async_ns }),
            p50_ns: self.durations.quantile(0.5),
            p99_ns: self.durations.quantile(0.99),
            max_ns: self.durations.max(),
            p50_range_ns: ranks.map(|rank| self.durations.ranked(rank as u64)),
        }
    }
}

impl Analysis for Sums<'_> {
    type Extra = ();

    #[inline(always)]
    fn span(&mut self, span: &Span, (): (), names: &Names) {
        if span.name.index() >= self.spans.len() {
            self.spans.resize_with(span.name.index() + 1, SpanSums::default);
        }
        let (sums, duration) = (&mut self.spans[span.name.index()], span.duration());
        match (span.kind, span.ending) {
            (SpanKind::Poll, ending) => {
                sums.has_polls = true;
                if ending != Ending::Unfinished {
                    sums.self_ns = sums.self_ns.saturating_add(span.self_ns());
                }
                return;
            }
            (_, Ending::Unfinished) => {
                sums.unfinished += 1;
                sums.longest_unfinished_ns = sums.longest_unfinished_ns.max(duration);
            }
            (kind, ending) => {
                sums.durations.add(duration);
                sums.total_ns = sums.total_ns.saturating_add(duration);
                let own =
                    if kind == SpanKind::Async { &mut sums.async_ns } else { &mut sums.self_ns };
                *own = own.saturating_add(span.self_ns());
                self.quality.lost_ends += u64::from(ending == Ending::Lost);
            }
        }
        if duration >= self.slowest_from_ns {
            self.consider(span, names);
        }
    }

    #[inline(always)]
    fn moment(&mut self, seen: Seen, _: Option<&()>) {
        match seen.event.kind {
            EventKind::Counter => self.count_counter(seen),
            EventKind::Instant
                if seen.names.of(seen.event.category, seen.tables) == Name::OWN_CATEGORY =>
            {
                self.read_note(seen);
            }
            _ => {}
        }
    }

    fn sample(&mut self, sample: Sample) {
        self.tally.add(0, sample.stack);
        if self.tally.is_full() {
            self.count_stacks();
        }
    }

    fn record(&mut self, entry: &Entry) {
        let is_overflow = matches!(entry.record, Record::Metadata(Metadata::BufferOverflow { .. }));
        self.quality.buffer_overflows += u64::from(is_overflow);
    }
}
