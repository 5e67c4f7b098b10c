//! Work that runs in polls: a `tracing` span, or a future from [`task!`](crate::task).
//!
//! Each poll is a span of the thread that ran it. A task that outlasts its first poll also gets an
//! async span for its whole life, whose begin is written once that is known.

pub(crate) mod fields;
mod future;
pub(crate) mod running;

pub use future::{Task, Traced};

use crate::clock;
use crate::registry::{Category, PARENT_KEY_INDEX, TASK_KEY_INDEX};
use crate::write::{self, Serials};
use fields::{Audience, Fields};
use fxtrace_format::buffer::chunk::{WRITER, WRITER_BACKDATED};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef, Value};

/// A category and a literal name.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub category: Category,
    pub name: StringRef<'static>,
}

impl Label {
    /// Whether a trigger waits for spans of this name to last too long.
    #[inline(always)]
    fn is_watched(self) -> bool {
        matches!(self.name, StringRef::Index(index)
            if Category::from_index(index).state().backends().is_some())
    }
}

pub(crate) fn task_argument(id: u64) -> Argument<'static> {
    Argument { name: StringRef::Index(TASK_KEY_INDEX), value: Value::U64(id) }
}

pub(crate) fn parent_argument(id: u64) -> Argument<'static> {
    Argument { name: StringRef::Index(PARENT_KEY_INDEX), value: Value::U64(id) }
}

/// What has been written of one task, and what has not.
pub(crate) struct Life {
    pub id: u64,
    pub fields: Fields,
    label: Label,
    /// The parent's id, or 0.
    parent: u64,
    /// When the task was created or else first polled, in ticks, or 0 before either is known.
    born: u64,
    was_polled: bool,
    has_async_span: bool,
}

impl Default for Life {
    fn default() -> Self {
        let label = Label { category: Category::OWN, name: StringRef::EMPTY };
        let fields = Fields::new();
        Self { id: 0, fields, label, parent: 0, born: 0, was_polled: false, has_async_span: false }
    }
}

impl Life {
    /// Starts a new task, with the fields already in place. `born` is the time now, or 0.
    #[inline(always)]
    pub fn start(&mut self, label: Label, parent: u64, born: u64) {
        (self.id, self.label, self.parent, self.born) =
            (crate::id::new_task_id(), label, parent, born);
        (self.was_polled, self.has_async_span) = (false, false);
        if label.is_watched() {
            self.outlast();
        }
    }

    #[inline(always)]
    pub fn begin_poll(&mut self) -> Serials {
        if self.was_polled {
            self.outlast();
        }
        let Some(backends) = self.label.category.current_backends() else { return Serials::NONE };
        let (timestamp, is_first) = (clock::now(), !std::mem::replace(&mut self.was_polled, true));
        if self.born == 0 {
            self.born = timestamp;
        }
        let Label { category, name } = self.label;
        let begin = Event {
            timestamp,
            ..write::event(EventKind::Begin, category, name, Arguments::NONE, 0)
        };
        let ids = [task_argument(self.id), parent_argument(self.parent)];
        let (with_parent, alone) = (&ids[..], &ids[..1]);
        let has_parent = is_first && self.parent != 0;
        if self.fields.has_news_for(Audience::Polls) {
            let ids = if has_parent { with_parent } else { alone };
            self.show(Audience::Polls, ids, |list| write::with_arguments(backends, &begin, list))
        } else if has_parent {
            write::any(backends, Event { arguments: Arguments::new(with_parent), ..begin })
        } else {
            write::any(backends, Event { arguments: Arguments::new(alone), ..begin })
        }
    }

    /// Ends a poll of this thread, with the fields that were recorded during it.
    #[inline(always)]
    pub fn end_poll(&mut self, serials: Serials) {
        if self.fields.has_news_for(Audience::Polls) && serials != Serials::NONE {
            self.show(Audience::Polls, &[], |list| write::end_generally(None, serials, list));
        } else {
            write::end(serials);
        }
    }

    /// Whether ending the task now would write nothing.
    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub fn is_one_poll(&self) -> bool {
        self.was_polled && !self.has_async_span
    }

    /// Says that the task lasts longer than one poll.
    #[inline(always)]
    pub fn outlast(&mut self) {
        if !self.has_async_span {
            self.begin_async_span();
        }
    }

    /// Ends the task, and says whether it had an async span.
    #[inline(always)]
    pub fn finish(&mut self) -> bool {
        if !self.was_polled || self.fields.has_news_for(Audience::Polls) {
            self.outlast();
        }
        if self.has_async_span {
            self.write_async(EventKind::AsyncEnd, WRITER, clock::now(), &[]);
        }
        self.has_async_span
    }

    #[inline(never)]
    fn begin_async_span(&mut self) {
        if self.born == 0 {
            self.born = clock::now();
        }
        let parent = (self.parent != 0).then(|| parent_argument(self.parent));
        self.has_async_span =
            self.write_async(EventKind::AsyncBegin, WRITER_BACKDATED, self.born, parent.as_slice());
    }

    /// Says whether a recording wanted the event.
    #[inline(never)]
    fn write_async(&mut self, kind: EventKind, thread: u8, at: u64, first: &[Argument]) -> bool {
        let Label { category, name } = self.label;
        let Some(backends) = category.current_backends() else { return false };
        let event = write::event(kind, category, name, Arguments::NONE, self.id);
        let event = Event { timestamp: at, thread: ThreadRef::Index(thread), ..event };
        self.show(Audience::Life, first, |list| write::with_arguments(backends, &event, list));
        true
    }

    #[inline(never)]
    fn show<T>(
        &mut self,
        audience: Audience,
        first: &[Argument],
        write: impl FnOnce(&[Argument]) -> T,
    ) -> T {
        let result = self.fields.with_news(audience, first, write);
        self.fields.mark_shown(audience);
        result
    }
}
