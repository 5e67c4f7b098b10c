//! The names and numbers that providers, the manager and readers agree on.

use crate::record::{Event, EventKind};

/// The version of these conventions, written in each trace's origin record.
pub const FORMAT_VERSION: u32 = 2;

/// The category of the events that tracing itself adds. Every recording takes it.
pub const OWN_CATEGORY: &str = "fxtrace";

/// The string index of [`OWN_CATEGORY`] in every provider. Its events are not the program's events.
pub const OWN_CATEGORY_INDEX: u16 = 1;

/// The thread reference by which a provider's events name the thread that wrote them.
pub const WRITER: u8 = 1;

/// An instant that marks a gap, with [`COUNT_ARGUMENT`] and [`CAUSE_ARGUMENT`].
pub const DROPPED_EVENTS: &str = "events dropped";
/// How many were lost.
pub const COUNT_ARGUMENT: &str = "count";
/// Why something was lost, or what fired a trigger.
pub const CAUSE_ARGUMENT: &str = "cause";

/// An instant that says what else the trace lacks, with [`WHAT_ARGUMENT`] and [`CAUSE_ARGUMENT`].
pub const MISSING: &str = "data missing";
/// On a [`MISSING`]: what is missing.
pub const WHAT_ARGUMENT: &str = "what";
/// On a [`MISSING`]: from when, if not from the start.
pub const FROM_ARGUMENT: &str = "from_ns";
/// On a [`MISSING`]: until when, if not to the end.
pub const UNTIL_ARGUMENT: &str = "until_ns";

/// An instant at a snapshot or a stop, in each process with open spans. They lasted at least until then.
pub const STILL_OPEN: &str = "spans still open";

/// A span during which a thread waited for room in its buffer.
pub const WAIT_SPAN: &str = "waiting for the trace buffer";

/// An instant that says why a snapshot was saved. [`CAUSE_ARGUMENT`] is the trigger as typed, such
/// as `span:request:250ms`. The instant is in the process that fired it.
pub const TRIGGER: &str = "trigger";
/// On a [`TRIGGER`] fired by a span: the span's name.
pub const TRIGGER_SPAN_ARGUMENT: &str = "span";
/// On a [`TRIGGER`] fired by a span: the time at which the span began.
pub const TRIGGER_BEGIN_ARGUMENT: &str = "begin_ns";

/// True on a span's end if its real end fell in a gap, or was cut off: it lasted at least this long.
pub const END_LOST_ARGUMENT: &str = "fxtrace.end_lost";
/// True on a span's end if the span never ended: its thread or process did, at this time.
pub const UNFINISHED_ARGUMENT: &str = "fxtrace.unfinished";
/// True on a span that continues another, which was split because a span around it ended first.
pub const CONTINUED_ARGUMENT: &str = "fxtrace.continued";

/// On an instant from the `tracing` layer: its log message, whose start is also the instant's name.
pub const MESSAGE_ARGUMENT: &str = "message";

/// On a process in a merged trace: the host that it ran on.
pub const HOST_ARGUMENT: &str = "host";
/// Joins such a process's name to its host's, so that viewers show both.
pub const HOST_SEPARATOR: &str = " @ ";

/// A blob is one or more instants that carry, in order, its pieces in this blob argument.
pub const BLOB_DATA_ARGUMENT: &str = "data";
/// On a blob's piece: where the piece starts in the blob.
pub const BLOB_OFFSET_ARGUMENT: &str = "offset";
/// On a blob's piece: the size of the whole blob.
pub const BLOB_SIZE_ARGUMENT: &str = "size";

/// The [`Event::detail`] of an instant that is an alert: FXT's global scope.
pub const ALERT_SCOPE: u64 = 2;

/// Whether `event` was written by `alert!`.
#[inline]
pub fn is_alert(event: &Event) -> bool {
    event.kind == EventKind::Instant && event.detail == ALERT_SCOPE
}

/// The highest CPU number that a trace may hold. Perfetto aborts on a higher one.
pub const MAX_CPU: u16 = 4095;
