//! A begin and its end, paired.

use crate::names::{Name, Names};
use fxtrace_format::fields::FieldValue;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, StringRef, Thread, Value};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// A span that began and ended on one thread, and nests there.
    Thread,
    /// A thread span that is only a part of the life of a task, which has an async span too.
    Poll,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Seen,
    /// The real end fell in a gap, so the span lasted at least this long.
    Lost,
    /// The span never ended, and stops where its thread or process did.
    Abandoned,
    /// The trace has no end for the span, which stops at the last moment at which it was known open.
    Open,
}

impl Ending {
    #[inline(always)]
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Abandoned | Self::Open)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub name: Name,
    /// What to call it: its `otel.name`, or else its name. A poll has one only with its task's fields.
    pub label: Name,
    pub kind: SpanKind,
    pub ending: Ending,
    /// Where it began.
    pub thread: Thread,
    pub start: u64,
    pub end: u64,
    /// The time in the spans directly inside it, on its thread.
    pub children_ns: u64,
    /// The id of its task or async span, or 0.
    pub id: u64,
}

impl Span {
    #[inline(always)]
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline(always)]
    pub fn self_ns(&self) -> u64 {
        self.duration().saturating_sub(self.children_ns)
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// What an event's arguments say about its span.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// Its task, or 0.
    pub task: u64,
    pub ending: Ending,
    pub label: Option<Name>,
}

impl Traits {
    #[inline(always)]
    pub fn of(event: &Event, tables: &Tables, names: &mut Names) -> Self {
        let mut found = Self { task: 0, ending: Ending::Seen, label: None };
        event.arguments.iter().for_each(
            #[inline(always)]
            |argument| match argument.value {
                Value::U64(id) if names.of(argument.name, tables) == Name::TASK_ARGUMENT => {
                    found.task = id
                }
                Value::Bool(true) => match names.of(argument.name, tables) {
                    Name::END_LOST_ARGUMENT => found.ending = Ending::Lost,
                    Name::UNFINISHED_ARGUMENT => found.ending = Ending::Abandoned,
                    _ => {}
                },
                Value::String(text) if names.of(argument.name, tables) == Name::NAME_FIELD => {
                    found.label = label(text, tables, names);
                }
                _ => {}
            },
        );
        found
    }
}

#[inline(never)]
fn label(text: StringRef, tables: &Tables, names: &mut Names) -> Option<Name> {
    match FieldValue::of_text(tables.bytes(text)) {
        FieldValue::Text(text) if !text.is_empty() => names.of_label(text),
        _ => None,
    }
}
