//! The write path for everything that is not inlined: tracks, two backends, a full chunk, a long event.

use super::event::{Serials, event};
use super::fit;
use super::this_thread::with_this_thread;
use super::track::Track;
use super::writer::Writer;
use crate::backend::BACKENDS;
use crate::states::{BACKEND_COUNT, Backends, Category};
use fxtrace_format::conventions::{BLOB_DATA_ARGUMENT, BLOB_OFFSET_ARGUMENT, BLOB_SIZE_ARGUMENT};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, Value};
use fxtrace_ipc::buffer::{DropReason, Dropped};

/// A blob's piece, which leaves room in the record for its name and other arguments.
const BLOB_PIECE_BYTES: usize = 28_000;
const BLOB_NAME_BYTES: usize = 1024;

/// Writes any event but an end to a track, or to this thread. What cannot be written is counted.
#[inline(never)]
pub(crate) fn out_of_line(track: Option<&Track>, backends: Backends, event: &Event) -> Serials {
    let mut serials = Serials::NONE;
    fit::fitted(event, |event| {
        for backend in backends.indexes() {
            let written = with_writer(track, |writer| writer.write(backend, event));
            match written.unwrap_or(Err(DropReason::Reentered)) {
                Ok(serial) => serials.0 |= Serials::on(backend, serial).0,
                Err(reason) => count_drop(backend, track, event.category, reason),
            }
        }
    });
    serials
}

/// Writes an instant that fits a record to this thread, or counts it as dropped and returns false.
pub(crate) fn or_count(backends: Backends, event: &Event) -> bool {
    let is_dropped = |backend: &usize| {
        let written = with_this_thread(|writer| writer.write(*backend, event));
        let reason = written.unwrap_or(Err(DropReason::Reentered)).err();
        reason.inspect(|reason| count_drop(*backend, None, event.category, *reason)).is_some()
    };
    backends.indexes().filter(is_dropped).count() == 0
}

/// Ends a span of a track, or of this thread. The arguments are left out if there is no room.
#[cold]
#[inline(never)]
pub(crate) fn end_out_of_line(track: Option<&Track>, serials: Serials, arguments: &[Argument]) {
    for backend in (0..BACKEND_COUNT).filter(|backend| serials.get(*backend) != 0) {
        with_writer(track, |writer| writer.end(backend, serials.get(backend), arguments));
    }
}

/// Writes `bytes` as instants that each carry one piece.
pub(crate) fn blob(
    track: Option<&Track>,
    backends: Backends,
    category: Category,
    name: StringRef,
    bytes: &[u8],
) {
    let name = name.cut(BLOB_NAME_BYTES);
    for offset in (0..bytes.len().max(1)).step_by(BLOB_PIECE_BYTES) {
        let piece = &bytes[offset..bytes.len().min(offset + BLOB_PIECE_BYTES)];
        let arguments = [
            Argument::new(BLOB_SIZE_ARGUMENT, Value::U64(bytes.len() as u64)),
            Argument::new(BLOB_OFFSET_ARGUMENT, Value::U64(offset as u64)),
            Argument::new(BLOB_DATA_ARGUMENT, Value::Blob(piece)),
        ];
        out_of_line(
            track,
            backends,
            &event(EventKind::Instant, category, name, Arguments::new(&arguments), 0),
        );
    }
}

/// Counts an event as dropped if the look-up that it needs has failed.
#[inline(always)]
pub(crate) fn counted_if_none<T>(looked_up: Option<T>) -> Option<T> {
    if looked_up.is_none() {
        count_unknown_drop();
    }
    looked_up
}

/// Counts an event whose category could not be looked up.
#[cold]
pub(crate) fn count_unknown_drop() {
    // Which backends want the event is not known either. A manager ignores drops outside its recordings.
    if !Category::OWN.state().is_off() {
        (0..BACKEND_COUNT)
            .for_each(|backend| count_drop(backend, None, StringRef::EMPTY, DropReason::Reentered));
    }
}

fn count_drop(backend: usize, track: Option<&Track>, category: StringRef, reason: DropReason) {
    let whose = match (track.and_then(Track::recording), category) {
        (Some(recording), _) => Dropped::Addressed(recording),
        (None, StringRef::Index(index)) => Dropped::Category(index),
        (None, StringRef::Inline(_)) => Dropped::Category(0),
    };
    BACKENDS[backend].count_drop(whose, reason);
}

/// `None` if this thread is in the middle of another event.
fn with_writer<T>(track: Option<&Track>, action: impl FnOnce(&Writer) -> T) -> Option<T> {
    with_this_thread(|writer| match track {
        Some(track) => track.with_writer(action),
        None => action(writer),
    })
}
