//! A pass that counts each row's spans by time and duration, and finds each row's slowest.

use crate::names::{Name, Names};
use crate::processes::ProcessTable;
use crate::ranges::overlap_ns;
use crate::report::contents::SpanSummary;
use crate::report::sums::{Group, Groups};
use crate::timeline::{Analysis, ResolvedEvent, Span, SpanKind};
use fxtrace_format::conventions::{PARENT_ARGUMENT, TASK_ARGUMENT};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind};
use fxtrace_format::stacks::Kinds;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// The trace's length is divided into this many columns.
pub const COLUMNS: usize = 120;
/// Durations are divided into this many bands for each doubling.
pub const BANDS_PER_OCTAVE: f64 = 8.0;
/// Only the first rows are counted, and the others are only searched for slow spans.
const MAX_COUNTED_ROWS: usize = 500;
const SLOWEST_MOMENTS: usize = 3;
const MAX_KEYS: usize = 500_000;

/// How long the finished spans of one row of a report took, and when.
#[derive(Debug, Default)]
pub struct Latency {
    /// By band, the number of spans that began in each column. Band `n` starts at `2^(n / BANDS_PER_OCTAVE)` ns.
    pub bands: Vec<Option<Box<[u64; COLUMNS]>>>,
    /// How many of the spans have no parent, and are in no other span.
    pub outermost: u64,
    /// Longest first, finished or not.
    pub(super) slowest: Vec<(Span, bool)>,
}

#[derive(Clone, Copy, Default)]
pub struct Opened {
    group: Group,
    is_nested: bool,
}

/// A row's name, declared name, program and group.
type Identity = (String, Option<String>, Option<String>, BTreeMap<String, String>);

pub struct Counter<'a> {
    /// One for each row of the report.
    pub rows: Vec<Latency>,
    by_identity: FxHashMap<Identity, usize>,
    by_key: FxHashMap<(Name, Name, u64, Group), Option<usize>>,
    groups: Groups<'a>,
    processes: &'a ProcessTable,
    time: Range<u64>,
    /// As many as the user asked for. Without a number, the slowest of a few separate moments.
    slowest_per_row: Option<usize>,
}

impl<'a> Counter<'a> {
    pub fn new(
        rows: &[SpanSummary],
        group_by: &'a [String],
        processes: &'a ProcessTable,
        time: Range<u64>,
        slowest_per_row: Option<usize>,
    ) -> Self {
        let identity = |row: &SpanSummary| {
            (row.name.clone(), row.declared_name.clone(), row.program.clone(), row.group.clone())
        };
        Self {
            by_identity: rows.iter().map(identity).zip(0..).collect(),
            rows: rows.iter().map(|_| Latency::default()).collect(),
            by_key: FxHashMap::default(),
            groups: Groups::new(group_by),
            processes,
            time,
            slowest_per_row,
        }
    }

    fn row(&mut self, span: &Span, group: Group, names: &Names) -> Option<usize> {
        if self.by_key.len() == MAX_KEYS {
            self.by_key.clear();
        }
        *self.by_key.entry((span.name, span.label, span.thread.pid, group)).or_insert_with(|| {
            let declared = (span.label != span.name).then(|| names.text(span.name));
            let program = Some(self.processes.process_name(span.thread.pid).to_owned())
                .filter(|it| !it.is_empty());
            let mut identity =
                (names.text(span.label), declared, program, self.groups.fields(group));
            // Other tools may name a process only after its spans.
            let found = self.by_identity.get(&identity).copied();
            identity.2 = None;
            found.or_else(|| self.by_identity.get(&identity).copied())
        })
    }
}

impl Analysis for Counter<'_> {
    type Extra = Opened;

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn begin(&mut self, seen: ResolvedEvent, _: Name, around: Option<&Opened>) -> Opened {
        let has = |name| seen.tables.argument(seen.event.arguments, name).is_some();
        let is_nested = match seen.event.kind == EventKind::AsyncBegin || has(TASK_ARGUMENT) {
            true => has(PARENT_ARGUMENT),
            false => around.is_some(),
        };
        let mut opened = Opened { is_nested, ..Opened::default() };
        self.end(&mut opened, seen.event, seen.tables);
        opened
    }

    fn end(&mut self, opened: &mut Opened, event: &Event, tables: &Tables) {
        if self.groups.are_wanted() {
            opened.group = self.groups.after(opened.group, event, tables);
        }
    }

    fn span(&mut self, span: &Span, Opened { group, is_nested }: Opened, names: &Names) {
        if span.kind == SpanKind::Poll {
            return;
        }
        let Some(at) = self.row(span, group, names) else { return };
        let (row, duration) = (&mut self.rows[at], span.duration());
        row.outermost += u64::from(!is_nested);
        let place = row.slowest.partition_point(|(slower, _)| slower.duration() >= duration);
        let room = self.slowest_per_row.unwrap_or(SLOWEST_MOMENTS);
        // One incident often holds up several requests alike.
        let is_alike = |(other, _): &(Span, bool)| {
            self.slowest_per_row.is_none()
                && 2 * overlap_ns(&other.range(), &span.range()) > other.duration().max(duration)
        };
        if place < room && !row.slowest[..place].iter().any(is_alike) {
            row.slowest.retain(|other| !is_alike(other));
            row.slowest.insert(place, (*span, is_nested));
            row.slowest.truncate(room);
        }
        if at < MAX_COUNTED_ROWS && !span.ending.is_unfinished() {
            let band = ((duration as f64).log2() * BANDS_PER_OCTAVE) as usize;
            let share = span.start.saturating_sub(self.time.start) as f64
                / (self.time.end - self.time.start) as f64;
            row.bands.resize(row.bands.len().max(band + 1), None);
            let columns = row.bands[band].get_or_insert_with(|| Box::new([0; COLUMNS]));
            columns[((share * COLUMNS as f64) as usize).min(COLUMNS - 1)] += 1;
        }
    }
}
