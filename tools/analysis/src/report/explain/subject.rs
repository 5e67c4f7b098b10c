//! What an explanation is about.

use crate::names::Name;
use crate::timeline::Span;
use std::ops::Range;

/// A span to explain, or a moment at which to list the open spans.
pub enum Subject {
    Span(Span),
    /// A span that a trigger names. `start` is the span's own or that of one of its polls, and no
    /// span of that name lasts more than `longest_ns`.
    Begun {
        name: Name,
        pid: u64,
        /// When the trigger fired.
        time: u64,
        start: u64,
        longest_ns: u64,
    },
    Moment {
        pid: u64,
        time: u64,
    },
}

impl Subject {
    /// For a trigger, its process and the time at which it fired.
    pub(super) fn fired(&self) -> Option<(u64, u64)> {
        match *self {
            Self::Span(_) => None,
            Self::Begun { pid, time, .. } | Self::Moment { pid, time } => Some((pid, time)),
        }
    }

    /// The time that the second pass must keep for this subject.
    pub(super) fn window(&self) -> Range<u64> {
        match self {
            Self::Span(span) => span.range(),
            Self::Begun { start, longest_ns, .. } => {
                start.saturating_sub(*longest_ns)..start.saturating_add(*longest_ns)
            }
            Self::Moment { time, .. } => *time..*time,
        }
    }
}
