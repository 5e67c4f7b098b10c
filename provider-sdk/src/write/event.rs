//! An event before it has a writer and a time, and the handle by which a span is ended.

use crate::clock;
use crate::states::{Category, IN_PROCESS, SYSTEM};
use fxtrace_format::record::{Arguments, Event, EventKind, StringRef, ThreadRef};
use fxtrace_ipc::buffer::chunk::WRITER;

/// The timestamp of an event that is to be stamped when it is written.
pub(crate) const NOW: u64 = 0;

/// The serial of a span's begin on each backend, or 0 where it was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serials(pub(crate) u64);

impl Serials {
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn on(backend: usize, serial: u32) -> Self {
        Self(u64::from(serial) << (32 * backend))
    }

    #[inline(always)]
    pub(super) fn get(self, backend: usize) -> u32 {
        (self.0 >> (32 * backend)) as u32
    }

    /// The backend and the serial, if there is just one.
    #[inline(always)]
    pub(super) fn only(self) -> Option<(usize, u32)> {
        match (self.get(SYSTEM), self.get(IN_PROCESS)) {
            (serial @ 1.., 0) => Some((SYSTEM, serial)),
            (0, serial @ 1..) => Some((IN_PROCESS, serial)),
            _ => None,
        }
    }
}

/// An event of whichever writer it is given to, stamped when it is written.
#[inline(always)]
pub(crate) fn event<'a>(
    kind: EventKind,
    category: Category,
    name: StringRef<'a>,
    arguments: Arguments<'a>,
    detail: u64,
) -> Event<'a> {
    let (thread, category) = (ThreadRef::Index(WRITER), StringRef::Index(category.index()));
    Event { kind, timestamp: NOW, thread, category, name, arguments, detail }
}

#[inline(always)]
pub(super) fn stamped<A>(event: Event<A>) -> Event<A> {
    Event {
        timestamp: if event.timestamp == NOW { clock::now() } else { event.timestamp },
        ..event
    }
}
