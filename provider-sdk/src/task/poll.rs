//! The record that begins one poll of a task.

use super::fields::{Fields, Timeline};
use crate::registry::{Literal, PARENT_KEY_INDEX, TASK_KEY_INDEX};
use crate::states::{Backends, Category};
use crate::write::{self, Serials};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, Value};

/// A category and a literal name.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub category: Category,
    pub name: Literal,
}

impl Label {
    /// Whether a trigger waits for spans of this name to last too long.
    #[inline(always)]
    pub fn is_watched(self) -> bool {
        Category::from_index(self.name.index()).state().backends().is_some()
    }
}

pub(crate) fn task_argument(id: u64) -> Argument<'static> {
    Argument { name: StringRef::Index(TASK_KEY_INDEX), value: Value::U64(id) }
}

pub(crate) fn parent_argument(id: u64) -> Argument<'static> {
    Argument { name: StringRef::Index(PARENT_KEY_INDEX), value: Value::U64(id) }
}

/// The begin of a poll, apart from the task's fields.
#[derive(Clone, Copy)]
pub(crate) struct PollBegin {
    pub label: Label,
    pub task: u64,
    /// The parent's id on the task's first poll, and otherwise 0.
    pub parent: u64,
    pub ticks: u64,
}

impl PollBegin {
    /// Writes the begin with no fields.
    #[inline(always)]
    pub fn write(self, backends: Backends) -> Serials {
        let [task, parent] = self.ids();
        // Each arm is compiled for its shape of record.
        let written = match (self.label.name.index(), self.parent) {
            (0, _) => None,
            (_, 0) => write::try_plain(backends, self.event().with_arguments([task])),
            _ => write::try_plain(backends, self.event().with_arguments([task, parent])),
        };
        written.unwrap_or_else(|| self.write_with_fields(backends, &Fields::new()))
    }

    #[inline(never)]
    pub fn write_with_fields(&self, backends: Backends, fields: &Fields) -> Serials {
        let ids @ [task, _] = self.ids();
        let written = match self.parent {
            0 => fields.try_write(Timeline::Polls, backends, self.event(), [task]),
            _ => fields.try_write(Timeline::Polls, backends, self.event(), ids),
        };
        written.unwrap_or_else(|| {
            let ids = &self.ids()[..1 + usize::from(self.parent != 0)];
            let write = |list: &[Argument]| write::with_arguments(backends, &self.event(), list);
            fields.with_unwritten(Timeline::Polls, ids, write)
        })
    }

    #[inline(always)]
    fn ids(self) -> [Argument<'static>; 2] {
        [task_argument(self.task), parent_argument(self.parent)]
    }

    #[inline(always)]
    fn event(self) -> Event<'static> {
        let Label { category, name } = self.label;
        let begin = write::event(EventKind::Begin, category, name.reference(), Arguments::NONE, 0);
        Event { timestamp: self.ticks, ..begin }
    }
}
