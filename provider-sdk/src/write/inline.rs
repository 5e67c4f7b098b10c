//! The part of the write path that is compiled into call sites.

use super::event::{Serials, stamped};
use super::out_of_line::end_out_of_line;
use super::this_thread;
use crate::clock;
use crate::states::{Backends, SYSTEM};
use fxtrace_format::record::{ArgumentList, Event};

/// Writes to this thread's chunk of one backend, if that takes nothing but stores.
#[inline(always)]
pub(crate) fn try_plain(backends: Backends, event: Event<impl ArgumentList>) -> Option<Serials> {
    let (backend, writer) = (backends.only()?, this_thread::writer());
    let _busy = writer.enter()?;
    writer.lanes[backend].write(&stamped(event)).map(|serial| Serials::on(backend, serial))
}

/// Like [`try_plain`], but first ends a span at the same time.
#[inline(always)]
pub(crate) fn try_plain_next(backends: Backends, ending: Serials, begin: Event) -> Option<Serials> {
    let (backend, ending) =
        ending.only().filter(|(backend, _)| backends.only() == Some(*backend))?;
    let writer = this_thread::writer();
    let _busy = writer.enter()?;
    writer.lanes[backend].next(ending, &stamped(begin)).map(|serial| Serials::on(backend, serial))
}

/// Ends a span of this thread.
#[inline(always)]
pub(crate) fn end(serials: Serials) {
    if serials != Serials::NONE {
        end_begun(serials);
    }
}

#[inline(never)]
fn end_begun(serials: Serials) {
    match u32::try_from(serials.0) {
        Ok(serial) if try_plain_end(SYSTEM, serial) => {}
        _ => end_otherwise(serials),
    }
}

/// Kept apart, so that the commonest end is compiled for its own lane.
#[inline(never)]
fn end_otherwise(serials: Serials) {
    if !serials.only().is_some_and(|(backend, serial)| try_plain_end(backend, serial)) {
        end_out_of_line(None, serials, &[]);
    }
}

#[inline(always)]
fn try_plain_end(backend: usize, serial: u32) -> bool {
    let writer = this_thread::writer();
    writer.enter().is_some_and(|_busy| writer.lanes[backend].end(serial, clock::now()))
}
