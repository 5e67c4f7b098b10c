//! Sorts spans into the rows of the report: by name, program, `otel.name` and group.
//!
//! Most polls carry no fields, yet their time is their task's self time. So where fields decide the
//! row, that time waits until the task's async span shows which row it is.

use super::groups::{Group, Groups};
use super::programs::{Program, Programs};
use super::spans::SpanSums;
use crate::names::{Name, Names};
use crate::report::contents::{Query, SpanSummary};
use crate::timeline::{Span, SpanKind};
use rustc_hash::FxHashMap;

/// Past this many, a new row takes all further spans of its name that have no row yet.
const MAX_ROWS: usize = 200_000;
/// A poll can follow the end of its task in the file, so the rows of at least this many ended tasks
/// are remembered.
const ENDED_TASKS: usize = 14_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    name: Name,
    label: Name,
    program: Program,
    group: Group,
}

#[derive(Clone, Copy)]
struct NameState {
    /// The program and the row of the latest span that no field applied to, unless `has_fields`.
    plain: Option<(Program, u32)>,
    /// Whether a field has decided the row of a span of this name.
    has_fields: bool,
}

#[derive(Default)]
pub(super) struct Rows {
    rows: Vec<SpanSums>,
    numbers: FxHashMap<Key, u32>,
    /// By [`Name::index`].
    by_name: Vec<NameState>,
    /// By task: its row as far as its polls tell, and their self time.
    open_tasks: FxHashMap<u64, (Key, u64)>,
    /// Two generations of tasks and their rows.
    ended_tasks: [FxHashMap<u64, u32>; 2],
    /// Whether every span's row may depend on a field that only its end has.
    is_grouped: bool,
    follows_tails: bool,
}

impl Rows {
    pub fn new(query: &Query) -> Self {
        let (is_grouped, follows_tails) = (!query.group_by.is_empty(), query.is_for_comparison);
        Self { is_grouped, follows_tails, ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, span: &Span, program: Program, group: Group) {
        match self.by_name.get(span.name.index()).and_then(|state| state.plain) {
            Some((known, row)) if known == program && span.label == span.name => {
                self.rows[row as usize].add(span);
            }
            _ => self.add_by_key(span, program, group),
        }
    }

    #[inline(never)]
    fn add_by_key(&mut self, span: &Span, program: Program, group: Group) {
        let key = Key { name: span.name, label: span.label, program, group };
        if key.name.index() >= self.by_name.len() {
            let new = NameState { plain: None, has_fields: self.is_grouped };
            self.by_name.resize(key.name.index() + 1, new);
        }
        let has_fields = self.by_name[key.name.index()].has_fields || key.label != key.name;
        if has_fields && span.kind == SpanKind::Poll {
            self.by_name[key.name.index()] = NameState { plain: None, has_fields };
            return self.add_poll(span, key);
        }
        let polls =
            (span.kind == SpanKind::Async).then(|| self.open_tasks.remove(&span.id)).flatten();
        // A task that has not ended may have some of its fields on its polls alone.
        let key = polls.map_or(key, |(of_polls, _)| key.or(of_polls));
        let row = self.row(key);
        let plain = (!has_fields).then_some((key.program, row));
        self.by_name[key.name.index()] = NameState { plain, has_fields };
        self.rows[row as usize].add(span);
        polls.into_iter().for_each(|(_, self_ns)| self.rows[row as usize].add_polls(self_ns));
        if has_fields && span.kind == SpanKind::Async {
            if self.ended_tasks[0].len() == ENDED_TASKS {
                self.ended_tasks.swap(0, 1);
                self.ended_tasks[0].clear();
            }
            self.ended_tasks[0].insert(span.id, row);
        }
    }

    fn add_poll(&mut self, poll: &Span, key: Key) {
        let self_ns = if poll.ending.is_unfinished() { 0 } else { poll.self_ns() };
        if let Some((known, sum)) = self.open_tasks.get_mut(&poll.id) {
            (*known, *sum) = (key.or(*known), sum.saturating_add(self_ns));
        } else if let Some(row) = self.ended_tasks.iter().find_map(|tasks| tasks.get(&poll.id)) {
            self.rows[*row as usize].add_polls(self_ns);
        } else {
            self.open_tasks.insert(poll.id, (key, self_ns));
        }
    }

    fn row(&mut self, mut key: Key) -> u32 {
        if self.is_full() && !self.numbers.contains_key(&key) {
            key = Key {
                label: key.name,
                program: Program::default(),
                group: Group::default(),
                ..key
            };
        }
        *self.numbers.entry(key).or_insert_with(|| {
            self.rows.push(SpanSums::new(self.follows_tails));
            self.rows.len() as u32 - 1
        })
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    pub fn has(&self, name: Name) -> bool {
        self.numbers.keys().any(|key| key.name == name)
    }

    /// The name that a program gave to the spans that users know as `label`.
    pub fn declared_name(&self, label: Name) -> Name {
        let labelled = self.numbers.keys().filter(|key| key.label == label).map(|key| key.name);
        labelled.min_by_key(|name| (*name != label, *name)).unwrap_or(label)
    }

    /// The longest duration of each name, by [`Name::index`].
    pub fn longest_ns(&self) -> Vec<u64> {
        let mut longest_ns = vec![0; self.by_name.len()];
        for (key, row) in &self.numbers {
            let longest = &mut longest_ns[key.name.index()];
            *longest = self.rows[*row as usize].longest_ns().max(*longest);
        }
        longest_ns
    }

    /// By falling total time.
    pub fn summaries(
        &mut self,
        names: &Names,
        programs: &Programs,
        groups: &Groups,
    ) -> Vec<SpanSummary> {
        for (key, self_ns) in std::mem::take(&mut self.open_tasks).into_values() {
            let row = self.row(key);
            self.rows[row as usize].add_polls(self_ns);
        }
        let rows = self
            .numbers
            .iter()
            .map(|(key, row)| (key, std::mem::take(&mut self.rows[*row as usize])));
        let summaries = rows.filter(|(_, sums)| sums.is_used()).map(|(key, sums)| SpanSummary {
            declared_name: (key.label != key.name).then(|| names.text(key.name)),
            program: programs.name(key.program),
            group: groups.fields(key.group),
            ..sums.into_summary(names.text(key.label))
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by(|one, other| {
            other.total_ns.cmp(&one.total_ns).then_with(|| one.identity().cmp(&other.identity()))
        });
        summaries
    }
}

impl Key {
    /// This key, with what it lacks taken from `other`.
    fn or(self, other: Self) -> Self {
        Self {
            label: if self.label == self.name && other.name == self.name {
                other.label
            } else {
                self.label
            },
            group: if self.group == Group::default() { other.group } else { self.group },
            ..self
        }
    }
}
