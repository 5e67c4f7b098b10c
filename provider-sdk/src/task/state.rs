//! One task's progress, which decides what is written at each poll and at its end.

use super::fields::{Fields, Timeline};
use super::poll::{Label, PollBegin, parent_argument};
use crate::clock;
use crate::registry::Literal;
use crate::states::Category;
use crate::write::{self, Serials};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, ThreadRef};
use fxtrace_ipc::buffer::chunk::{WRITER, WRITER_BACKDATED};

/// What has been written of one task, and what has not.
pub(crate) struct TaskState {
    pub id: u64,
    pub fields: Fields,
    label: Label,
    /// The parent's id, or 0.
    parent: u64,
    /// When the task was created or else first polled, in ticks. It is 0 until one of those is known.
    began_at: u64,
    /// How often the task has been polled, counted up to 2.
    polls: u8,
    has_async_span: bool,
}

impl Default for TaskState {
    fn default() -> Self {
        let label = Label { category: Category::OWN, name: Literal::inline("") };
        let fields = Fields::new();
        Self { id: 0, fields, label, parent: 0, began_at: 0, polls: 0, has_async_span: false }
    }
}

impl TaskState {
    /// Starts a new task, with the fields already in place. `began_at` is the time now, or 0.
    #[inline(always)]
    pub fn start(&mut self, label: Label, parent: u64, began_at: u64) {
        (self.id, self.label, self.parent, self.began_at) =
            (crate::id::new_task_id(), label, parent, began_at);
        (self.polls, self.has_async_span) = (0, false);
        if label.is_watched() {
            self.ensure_async_span();
        }
    }

    #[inline(always)]
    pub fn begin_poll(&mut self) -> Serials {
        let Some(backends) = self.label.category.current_backends() else { return Serials::NONE };
        let parent = if self.polls == 0 { self.parent } else { 0 };
        let poll = PollBegin { label: self.label, task: self.id, parent, ticks: clock::now() };
        self.count_poll(poll.ticks);
        if !self.fields.has_unwritten(Timeline::Polls) {
            return poll.write(backends);
        }
        let serials = poll.write_with_fields(backends, &self.fields);
        self.fields.mark_written(Timeline::Polls);
        serials
    }

    /// Notes a poll that began at `ticks`.
    #[inline(always)]
    pub fn count_poll(&mut self, ticks: u64) {
        if self.began_at == 0 {
            self.began_at = ticks;
        }
        self.polls = (self.polls + 1).min(2);
        if self.polls > 1 {
            self.ensure_async_span();
        }
    }

    /// Ends a poll of this thread, with the fields that were recorded during it.
    #[inline(always)]
    pub fn end_poll(&mut self, serials: Serials) {
        if self.fields.has_unwritten(Timeline::Polls) && serials != Serials::NONE {
            self.write_fields(Timeline::Polls, &[], |list| {
                write::end_out_of_line(None, serials, list)
            });
        } else {
            write::end(serials);
        }
    }

    /// Whether one poll, with its arguments, shows all that has happened to the task.
    #[inline(always)]
    pub fn fits_one_poll(&self) -> bool {
        self.polls == 1 && !self.fields.has_unwritten(Timeline::Polls)
    }

    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub fn has_async_span(&self) -> bool {
        self.has_async_span
    }

    /// Begins the async span that covers the task's whole life, unless it has begun.
    #[inline(always)]
    pub fn ensure_async_span(&mut self) {
        if !self.has_async_span {
            self.begin_async_span();
        }
    }

    /// Ends the task.
    #[inline(always)]
    pub fn finish(&mut self) {
        if !self.fits_one_poll() {
            self.ensure_async_span();
        }
        self.end_async_span();
    }

    /// Ends the async span, if one is open.
    #[inline(always)]
    pub fn end_async_span(&mut self) {
        if self.has_async_span {
            self.write_async(EventKind::AsyncEnd, WRITER, clock::now(), &[]);
            self.has_async_span = false;
        }
    }

    #[inline(never)]
    fn begin_async_span(&mut self) {
        if self.began_at == 0 {
            self.began_at = clock::now();
        }
        let parent = (self.parent != 0).then(|| parent_argument(self.parent));
        self.has_async_span = self.write_async(
            EventKind::AsyncBegin,
            WRITER_BACKDATED,
            self.began_at,
            parent.as_slice(),
        );
    }

    /// Writes the async span's begin or end, and says whether a recording wanted it.
    #[inline(never)]
    fn write_async(&mut self, kind: EventKind, thread: u8, at: u64, first: &[Argument]) -> bool {
        let Label { category, name } = self.label;
        let Some(backends) = category.current_backends() else { return false };
        let event = write::event(kind, category, name.reference(), Arguments::NONE, self.id);
        let event = Event { timestamp: at, thread: ThreadRef::Index(thread), ..event };
        self.write_fields(Timeline::AsyncSpan, first, |list| {
            write::with_arguments(backends, &event, list)
        });
        true
    }

    /// Gives `write` the arguments `first` and the fields that `timeline` lacks.
    #[inline(never)]
    fn write_fields<T>(
        &mut self,
        timeline: Timeline,
        first: &[Argument],
        write: impl FnOnce(&[Argument]) -> T,
    ) -> T {
        let result = self.fields.with_unwritten(timeline, first, write);
        self.fields.mark_written(timeline);
        result
    }
}
