//! Events whose shape is known only at run time, from `tracing` and from C.

use super::event::Serials;
use super::inline::try_plain;
use super::out_of_line::out_of_line;
use crate::states::Backends;
use fxtrace_format::record::{Argument, Arguments, Event};

/// Writes any event but an end, with at most 15 arguments, to this thread.
#[inline(never)]
pub(crate) fn with_arguments(backends: Backends, event: &Event, arguments: &[Argument]) -> Serials {
    let event = || event.with_arguments(Arguments::new(arguments));
    try_plain(backends, event()).unwrap_or_else(|| out_of_line(None, backends, &event()))
}

/// Ends a span of this thread at a time that has passed, or at the thread's latest event since.
#[cfg(feature = "tracing")]
pub(crate) fn end_at(serials: Serials, ticks: u64) {
    for backend in (0..crate::states::BACKEND_COUNT).filter(|backend| serials.get(*backend) != 0) {
        super::this_thread::with_this_thread(|writer| {
            if !writer.lanes[backend].end(serials.get(backend), ticks) {
                writer.end(backend, serials.get(backend), &[]);
            }
        });
    }
}
