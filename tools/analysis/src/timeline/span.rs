//! A begin and its end, paired.

use crate::names::Name;
use fxtrace_format::record::Thread;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// It began and ended on one thread, and nests there.
    Thread,
    /// A thread span that is only a part of the life of a task, which has an async span too.
    Poll,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Seen,
    /// Its real end fell in a gap, so it lasted at least this long.
    Lost,
    /// It never ended, and stops where its thread or process did.
    Abandoned,
    /// It has no end in the trace, and stops at the last moment at which it is known to be open.
    Open,
}

impl Ending {
    #[inline(always)]
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Abandoned | Self::Open)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub name: Name,
    pub kind: SpanKind,
    pub ending: Ending,
    /// Where it began.
    pub thread: Thread,
    pub start: u64,
    pub end: u64,
    /// The time in the spans directly inside it, on its thread.
    pub children_ns: u64,
    /// The id of its task or async span, or 0.
    pub id: u64,
}

impl Span {
    #[inline(always)]
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline(always)]
    pub fn self_ns(&self) -> u64 {
        self.duration().saturating_sub(self.children_ns)
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}
