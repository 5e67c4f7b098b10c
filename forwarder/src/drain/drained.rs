//! What reading a buffer gives.

use crate::tally::DropCause;
use fxtrace_format::writer::Run;
use fxtrace_ipc::buffer::Dropped;

/// Something that a provider's buffer held.
pub enum Drained<'a> {
    /// Checked events.
    Run {
        /// The events.
        run: &'a Run<'a>,
        /// The one recording that they are for, if they are not for all.
        addressee: Option<u32>,
        /// Their categories. That of an end may be found only among the spans open before the run.
        categories: &'a [u16],
        /// How often the writer waited for room.
        waits: u64,
        /// Whether one is an alert.
        has_alerts: bool,
    },
    /// Events that the provider could not write.
    Dropped {
        /// Whose. A recording is known only modulo [`fxtrace_ipc::buffer::MAX_RECORDINGS`].
        whose: Dropped,
        /// How many.
        count: u64,
        /// Why.
        cause: DropCause,
        /// When the last of them happened.
        time_ns: u64,
    },
    /// A malformed record, which cost the rest of its chunk.
    Malformed {
        /// About when.
        time_ns: u64,
    },
}
