//! The write path, which every interface shares.
//!
//! [`try_plain`] and [`end`] are inlined and cover one thread writing to one backend with room in its
//! chunk. Everything else goes through [`generally`].

mod dynamic;
mod fit;
mod lane;
mod this_thread;
mod writer;

#[cfg(feature = "tracing")]
pub(crate) use dynamic::end_at;
pub(crate) use dynamic::with_arguments;
pub use this_thread::set_thread_name;
pub(crate) use this_thread::{forget_chunks, with_this_thread};
pub(crate) use writer::{Identity, Writer};

use crate::backend::{self, BACKENDS, IN_PROCESS, SYSTEM};
use crate::clock;
use crate::registry::{Backends, Category};
use crate::track::Track;
use fxtrace_format::conventions::{BLOB_DATA_ARGUMENT, BLOB_OFFSET_ARGUMENT, BLOB_SIZE_ARGUMENT};
use fxtrace_format::record::{
    Argument, ArgumentList, Arguments, Event, EventKind, StringRef, ThreadRef, Value,
};
use fxtrace_ipc::buffer::Dropped;
use fxtrace_ipc::buffer::chunk::WRITER;

/// The timestamp of an event that is to be stamped when it is written.
const NOW: u64 = 0;

/// A blob's piece, which leaves room in the record for its name and other arguments.
const BLOB_PIECE_BYTES: usize = 28_000;
const BLOB_NAME_BYTES: usize = 1024;

/// The serial of a span's begin on each backend, or 0 where it was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serials(pub(crate) u64);

impl Serials {
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    fn on(backend: usize, serial: u32) -> Self {
        Self(u64::from(serial) << (32 * backend))
    }

    #[inline(always)]
    fn get(self, backend: usize) -> u32 {
        (self.0 >> (32 * backend)) as u32
    }

    /// The backend and the serial, if there is just one.
    #[inline(always)]
    fn only(self) -> Option<(usize, u32)> {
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
fn stamped<A>(event: Event<A>) -> Event<A> {
    Event {
        timestamp: if event.timestamp == NOW { clock::now() } else { event.timestamp },
        ..event
    }
}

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
        end_generally(None, serials, &[]);
    }
}

#[inline(always)]
fn try_plain_end(backend: usize, serial: u32) -> bool {
    let writer = this_thread::writer();
    writer.enter().is_some_and(|_busy| writer.lanes[backend].end(serial, clock::now()))
}

/// Writes any event but an end to a track, or to this thread. What cannot be written is counted.
#[inline(never)]
pub(crate) fn generally(track: Option<&Track>, backends: Backends, event: &Event) -> Serials {
    let mut serials = Serials::NONE;
    fit::fitted(event, |event| {
        for backend in backends.indexes() {
            match with_writer(track, |writer| writer.write(backend, event)).flatten() {
                Some(serial) => serials.0 |= Serials::on(backend, serial).0,
                None => count_drop(backend, track, event.category),
            }
        }
    });
    serials
}

/// Ends a span of a track, or of this thread. The arguments are left out if there is no room.
#[cold]
#[inline(never)]
pub(crate) fn end_generally(track: Option<&Track>, serials: Serials, arguments: &[Argument]) {
    for backend in (0..backend::COUNT).filter(|backend| serials.get(*backend) != 0) {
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
        generally(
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
    for backend in Category::OWN.state().backends().into_iter().flat_map(Backends::indexes) {
        count_drop(backend, None, StringRef::EMPTY);
    }
}

fn count_drop(backend: usize, track: Option<&Track>, category: StringRef) {
    let whose = match (track.and_then(Track::recording), category) {
        (Some(recording), _) => Dropped::Addressed(recording),
        (None, StringRef::Index(index)) => Dropped::Category(index),
        (None, StringRef::Inline(_)) => Dropped::Category(0),
    };
    if let Some(buffer) = BACKENDS[backend].buffer() {
        buffer.count_drop(whose, clock::now());
    }
}

/// `None` if this thread is in the middle of another event.
fn with_writer<T>(track: Option<&Track>, action: impl FnOnce(&Writer) -> T) -> Option<T> {
    with_this_thread(|writer| match track {
        Some(track) => track.with_writer(action),
        None => action(writer),
    })
}
