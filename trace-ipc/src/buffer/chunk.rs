//! What a chunk holds: FXT event records and nothing else, stamped in raw ticks.
//!
//! They differ from those in a file in one way. A writer numbers its begins, and an end carries the
//! *serial* of its begin where a file has the category and name. So the forwarder knows which span an
//! end means, whatever was lost before it and in whatever order guards are dropped.
//!
//! The tail of each chunk is reserved for ends, so a span that has begun can always end.

pub use fxtrace_format::conventions::WRITER;
use fxtrace_format::record::{Event, EventHeader, EventKind, StringRef, ThreadRef};

/// The size of a chunk: 64 KiB.
pub const CHUNK_WORDS: usize = 8192;

/// The most spans open on one thread. Perfetto shows 512 levels, and tracing itself needs a few.
pub const MAX_DEPTH: u32 = 500;

/// The size of an end without arguments.
pub const END_WORDS: usize = 2;

/// How far into a chunk anything but an end may reach.
pub const OPEN_WORDS: usize = CHUNK_WORDS - MAX_DEPTH as usize * END_WORDS;

/// The thread reference of an async begin that is written after its time.
pub const WRITER_BACKDATED: u8 = 2;

/// A writer's first serial. Serials are odd, so 0 can stand for no span.
pub const FIRST_SERIAL: u32 = 1;

/// The serial of the begin after the one numbered `serial`.
#[inline(always)]
pub const fn next_serial(serial: u32) -> u32 {
    serial.wrapping_add(2)
}

/// The end of the span numbered `serial`, for [`Event::write`].
#[inline(always)]
pub fn end_event(serial: u32, ticks: u64) -> Event<'static> {
    let half = |shift: u32| StringRef::Index((serial >> shift) as u16);
    Event::new(EventKind::End, ticks, ThreadRef::Index(WRITER), half(0), half(16))
}

/// The serial in the header of an [`end_event`].
#[inline(always)]
pub fn end_serial(header: EventHeader) -> u32 {
    (header.into_bits() >> 32) as u32
}
