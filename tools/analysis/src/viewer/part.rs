//! The part around the slowest spans, of a trace that is too large for the UI.

use crate::cut::{Moment, Scrubbing, Selection, cut};
use crate::error::{Error, Result};
use crate::input::Input;
use crate::names::{Name, Names};
use crate::output::Output;
use crate::timeline::{Analysis, Ending, ResolvedEvent, Span, SpanKind, Timeline};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// A name with fewer spans, such as `main`, has no typical length to stand out from.
const MIN_INSTANCES: u64 = 5;
const LISTED_SPANS: usize = 3;
/// A part takes this much of the limit. Records differ in size, and the copy has more than the original.
const FILL: f64 = 0.5;
const MAX_BUCKETS: usize = 1 << 16;

/// A trace to show, with its size and its slowest spans.
pub struct Viewable {
    input: Input,
    /// The trace's size without compression.
    pub bytes: u64,
    time: Range<u64>,
    density: Density,
    /// The slowest span of each name, those that stand out most first.
    slowest: Vec<SlowSpan>,
}

/// The slowest span of one name.
#[derive(Clone, Debug)]
pub struct SlowSpan {
    /// That name.
    pub name: String,
    /// When the span began, counted from the trace's start.
    pub at_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
}

/// A stretch of a trace that the UI can load.
#[derive(Debug)]
pub struct Part {
    /// Counted from the trace's start.
    pub window_ns: Range<u64>,
    /// The slowest spans that begin in it. The part is built around the first.
    pub inside: Vec<SlowSpan>,
    /// The slowest spans that do not.
    pub outside: Vec<SlowSpan>,
}

impl Viewable {
    /// Reads `input` once.
    pub fn read(input: Input) -> Result<Self> {
        let mut timeline = Timeline::new(input);
        let (Finder { density, by_name }, outline) = timeline.prepare(Finder::default)?;
        let mut found: Vec<_> =
            by_name.into_iter().filter_map(|it| Some((it.slowest?, it))).collect();
        found.sort_by_key(|(span, all)| {
            let excess_ns = span.duration().saturating_sub(all.total_ns / all.count);
            Reverse((all.count >= MIN_INSTANCES, excess_ns, span.duration()))
        });
        let slowest = found.into_iter().map(|(span, _)| SlowSpan {
            name: outline.names.text(span.name),
            at_ns: span.start - outline.time.start,
            duration_ns: span.duration(),
        });
        let (slowest, input) = (slowest.collect(), timeline.into_original().0);
        Ok(Self { input, bytes: outline.scan.bytes, time: outline.time, density, slowest })
    }

    /// A part of at most about `max_bytes`, around the slowest span called `name`, or else around the span
    /// that is furthest above its name's mean. A trace without spans gives its end.
    pub fn part(&self, name: Option<&str>, max_bytes: u64) -> Result<Part> {
        let chosen = self.slowest.iter().find(|span| name.is_none_or(|name| span.name == name));
        if let (Some(name), None) = (name, chosen) {
            return Err(Error::Refused(format!(
                "{} has no span called `{name}`",
                self.input.name()
            )));
        }
        let start = self.time.start;
        let core = chosen.map_or(self.time.end..self.time.end, |span| {
            start + span.at_ns..start + span.at_ns + span.duration_ns
        });
        let window = self.density.window_around(core, FILL * max_bytes as f64 / self.bytes as f64);
        let window_ns =
            window.start.saturating_sub(start)..window.end.min(self.time.end).saturating_sub(start);
        let others =
            self.slowest.iter().filter(|span| chosen.is_none_or(|it| it.name != span.name));
        let listed = chosen.into_iter().chain(others).take(LISTED_SPANS).cloned();
        let (inside, outside) = listed.partition(|span| window_ns.contains(&span.at_ns));
        Ok(Part { window_ns, inside, outside })
    }

    /// The whole trace.
    pub fn into_whole(self) -> Input {
        self.input
    }

    /// Cuts out `part`, into a temporary file.
    pub fn into_part(self, part: &Part) -> Result<Input> {
        let [from, to] =
            [part.window_ns.start, part.window_ns.end].map(|it| Some(Moment::AfterStart(it)));
        let file = tempfile::tempfile().map_err(Error::Temporary)?;
        let output = Output::temporary(file.try_clone().map_err(Error::Temporary)?);
        let result = self.input.with_contents(file);
        cut(
            self.input,
            &Selection { from, to, ..Selection::default() },
            &Scrubbing::default(),
            output,
        )?;
        Ok(result)
    }
}

/// How many records fall in each bucket of time. Buckets double in length when they are too many.
#[derive(Default)]
struct Density {
    counts: BTreeMap<u64, u64>,
    shift: u32,
    /// The bucket of the latest records, and how many of those are not in `counts` yet.
    current: (u64, u64),
}

impl Density {
    #[inline(always)]
    fn add(&mut self, time: u64, records: u64) {
        if time >> self.shift != self.current.0 {
            self.move_to(time);
        }
        self.current.1 += records;
    }

    #[inline(never)]
    fn move_to(&mut self, time: u64) {
        *self.counts.entry(self.current.0).or_default() += self.current.1;
        while self.counts.len() > MAX_BUCKETS {
            self.shift += 1;
            for (bucket, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(bucket >> 1).or_default() += count;
            }
        }
        self.current = (time >> self.shift, 0);
    }

    /// Takes the buckets nearest to `core`, from its start on, until they hold `share` of all records.
    fn window_around(&self, core: Range<u64>, share: f64) -> Range<u64> {
        let counts =
            self.counts.iter().map(|(bucket, count)| (*bucket, *count)).chain([self.current]);
        let mut buckets: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
        let (first, last) = (core.start >> self.shift, core.end >> self.shift);
        buckets
            .sort_by_key(|(at, _)| (first.saturating_sub(*at).max(at.saturating_sub(last)), *at));
        let mut room = (buckets.iter().map(|(_, count)| count).sum::<u64>() as f64 * share) as u64;
        let fits =
            |(_, count): &(u64, u64)| room.checked_sub(*count).map(|left| room = left).is_some();
        let taken = buckets.into_iter().take_while(fits);
        let (first, last) =
            taken.fold((first, first), |(low, high), (at, _)| (low.min(at), high.max(at)));
        first << self.shift..last.saturating_add(1).saturating_mul(1 << self.shift)
    }
}

#[derive(Clone, Copy, Default)]
struct Instances {
    count: u64,
    total_ns: u64,
    slowest: Option<Span>,
}

#[derive(Default)]
struct Finder {
    density: Density,
    by_name: Vec<Instances>,
}

impl Analysis for Finder {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    #[inline(always)]
    fn begin(&mut self, seen: ResolvedEvent, _: Name, _: Option<&()>) {
        self.density.add(seen.time, 2);
    }

    #[inline(always)]
    fn span(&mut self, span: &Span, (): (), _: &Names) {
        if span.kind == SpanKind::Poll
            || span.ending != Ending::Seen
            || span.name == Name::WAIT_SPAN
        {
            return;
        }
        self.by_name.resize(self.by_name.len().max(span.name.index() + 1), Instances::default());
        let all = &mut self.by_name[span.name.index()];
        (all.count, all.total_ns) = (all.count + 1, all.total_ns.saturating_add(span.duration()));
        if all.slowest.is_none_or(|slowest| slowest.duration() < span.duration()) {
            all.slowest = Some(*span);
        }
    }

    fn moment(&mut self, seen: ResolvedEvent, _: Option<&()>) {
        self.density.add(seen.time, 1);
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        self.density.add(event.time_ns, 1);
    }

    fn sample(&mut self, sample: Sample) {
        self.density.add(sample.time_ns, 1);
    }
}
