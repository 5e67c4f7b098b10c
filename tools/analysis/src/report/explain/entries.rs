//! The entries in an excerpt's lists.

use crate::names::Name;
use crate::timeline::Span;
use crate::waits::WaitSite;
use fxtrace_format::record::{EventKind, Thread};
use fxtrace_format::stacks::{Stack, Wait};
use std::ops::Range;

/// A span's place among other spans, and its arguments.
#[derive(Default)]
pub(super) struct SpanDetails {
    /// Counts the begins from 1.
    pub serial: u64,
    /// The serial of the enclosing span, or 0.
    pub parent: u64,
    /// Its begin and its end, if they have arguments, as [`crate::events::hold`] writes them.
    pub events: Vec<u64>,
}

pub(super) struct Slice {
    pub span: Span,
    pub details: SpanDetails,
    /// Kept however short it is.
    pub pinned: bool,
}

impl Slice {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.details.events[..])
    }
}

/// An instant or a flow event.
pub(super) struct Mark {
    pub kind: EventKind,
    pub name: Name,
    pub time: u64,
    pub thread: Thread,
    pub id: u64,
    /// The serial of the enclosing span, or 0.
    pub enclosing: u64,
    pub event: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Unknown,
    Blocked,
    /// Stands for a wake-up until [`sort_states`] has checked it.
    Woken,
    Preempted,
    Running,
}

/// A sample of a running thread.
pub(super) struct CpuSample {
    pub time: u64,
    /// The time that it stands for. If the trace does not say, as much as there is.
    pub weight_ns: u64,
    pub stack: Stack,
}

/// A wait, with its pieces joined.
pub(super) struct KeptWait {
    pub thread: Thread,
    pub range: Range<u64>,
    pub wait: Wait,
    pub site: WaitSite,
}

/// A woken thread waits for a CPU. The kernel also wakes threads that have not yet left their CPU,
/// which changes nothing.
pub(super) fn sort_states(states: &mut Vec<(u64, State)>) {
    states.sort_by_key(|(time, _)| *time);
    for at in 0..states.len() {
        let state_at = |at: usize| states.get(at).map(|(_, state)| *state);
        let was_asleep = state_at(at.wrapping_sub(1)) == Some(State::Blocked)
            || state_at(at + 1) == Some(State::Running);
        if states[at].1 == State::Woken && was_asleep {
            states[at].1 = State::Preempted;
        }
    }
    states.retain(|(_, state)| *state != State::Woken);
}

pub(super) fn join_pieces(waits: &mut Vec<KeptWait>) {
    waits.sort_by_key(|kept| kept.range.start);
    waits.dedup_by(|next, kept| {
        let continues = next.wait.continued
            && next.range.start == kept.range.end
            && next.wait.cause == kept.wait.cause;
        if continues {
            (kept.range.end, kept.wait.unfinished) = (next.range.end, next.wait.unfinished);
        }
        continues
    });
}
