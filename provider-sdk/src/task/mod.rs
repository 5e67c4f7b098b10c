//! Work that runs in polls: a `tracing` span, or a future from [`task!`](crate::task).
//!
//! Each poll is a span of the thread that ran it. A task that outlasts its first poll also gets an
//! async span for its whole life, whose begin is written once that is known.

pub(crate) mod fields;
mod future;
pub(crate) mod running;

pub use future::{Task, Traced};

use crate::clock;
use crate::registry::{Backends, Category, Literal, PARENT_KEY_INDEX, TASK_KEY_INDEX};
use crate::write::{self, Serials};
use fields::{Audience, Fields};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef, Value};
use fxtrace_ipc::buffer::chunk::{WRITER, WRITER_BACKDATED};

/// A category and a literal name.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub category: Category,
    pub name: Literal,
}

impl Label {
    /// Whether a trigger waits for spans of this name to last too long.
    #[inline(always)]
    fn is_watched(self) -> bool {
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
    /// The parent's id if this is the first poll, or 0.
    pub parent: u64,
    pub ticks: u64,
}

impl PollBegin {
    /// Writes it without fields.
    #[inline(always)]
    pub fn write(self, backends: Backends) -> Serials {
        let [task, parent] = self.ids();
        // Each arm is compiled for its shape of record.
        let written = match (self.label.name.index(), self.parent) {
            (0, _) => None,
            (_, 0) => write::try_plain(backends, self.event().with_arguments([task])),
            _ => write::try_plain(backends, self.event().with_arguments([task, parent])),
        };
        written.unwrap_or_else(|| self.write_with_news(backends, &Fields::new()))
    }

    #[inline(never)]
    fn write_with_news(&self, backends: Backends, fields: &Fields) -> Serials {
        let ids @ [task, _] = self.ids();
        let written = match self.parent {
            0 => fields.try_write(Audience::Polls, backends, self.event(), [task]),
            _ => fields.try_write(Audience::Polls, backends, self.event(), ids),
        };
        written.unwrap_or_else(|| {
            let ids = &self.ids()[..1 + usize::from(self.parent != 0)];
            let write = |list: &[Argument]| write::with_arguments(backends, &self.event(), list);
            fields.with_news(Audience::Polls, ids, write)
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
        let label = Label { category: Category::OWN, name: Literal::inline("") };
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
        let Some(backends) = self.label.category.current_backends() else { return Serials::NONE };
        let parent = if self.was_polled { 0 } else { self.parent };
        let poll = PollBegin { label: self.label, task: self.id, parent, ticks: clock::now() };
        self.count_poll(poll.ticks);
        if !self.fields.has_news_for(Audience::Polls) {
            return poll.write(backends);
        }
        let serials = poll.write_with_news(backends, &self.fields);
        self.fields.mark_shown(Audience::Polls);
        serials
    }

    /// Notes a poll that began at `ticks`.
    #[inline(always)]
    pub fn count_poll(&mut self, ticks: u64) {
        if self.born == 0 {
            self.born = ticks;
        }
        if std::mem::replace(&mut self.was_polled, true) {
            self.outlast();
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

    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub fn has_async_span(&self) -> bool {
        self.has_async_span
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
        let event = write::event(kind, category, name.reference(), Arguments::NONE, self.id);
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
