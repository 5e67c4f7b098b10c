//! Keeps a thread's events in a shape that Perfetto reads as they were meant.

use crate::record::{Arguments, Event, EventKind};

/// What Perfetto's slice stack holds for one thread.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    depth: usize,
    /// An instant stays on top of that stack until the next slice event, and would take a flow that
    /// belongs to the span around it.
    pub instant_on_top: bool,
    /// A complete event may stand after the flows inside it, so this thread's are left as they are.
    has_complete_events: bool,
}

impl Nesting {
    pub fn new(depth: usize, instant_on_top: bool) -> Self {
        Self { depth, instant_on_top, has_complete_events: false }
    }

    /// Whether forgetting this state changes nothing.
    pub fn is_idle(self) -> bool {
        self.depth == 0 && !self.has_complete_events
    }

    /// The events to write in place of `event`.
    pub fn arrange<'a>(&mut self, event: Event<'a>) -> impl Iterator<Item = Event<'a>> + use<'a> {
        let before = self.step(event.kind);
        let helpers = before.unwrap_or_default().iter().map(move |kind| Self::helper(*kind, event));
        helpers.chain(before.map(|_| event))
    }

    /// One of the events that [`Self::step`] asks for before `flow`.
    pub fn helper(kind: EventKind, flow: Event) -> Event {
        let arguments = if kind == EventKind::Instant { flow.arguments } else { Arguments::NONE };
        Event { kind, arguments, detail: 0, ..flow }
    }

    /// The kinds of event to write before one of `kind`, or `None` if that one must be left out.
    #[inline(always)]
    pub fn step(&mut self, kind: EventKind) -> Option<&'static [EventKind]> {
        match kind {
            EventKind::Begin => (self.depth, self.instant_on_top) = (self.depth + 1, false),
            EventKind::End => {
                (self.depth, self.instant_on_top) = (self.depth.checked_sub(1)?, false)
            }
            EventKind::Instant => self.instant_on_top = true,
            EventKind::Complete => self.has_complete_events = true,
            _ if !kind.is_flow() || self.has_complete_events => {}
            // Outside any span, a flow needs an instant to attach to.
            _ if self.depth == 0 => return Some(&[EventKind::Instant]),
            // An empty span takes the instant off the stack, and then leaves it too.
            _ if std::mem::take(&mut self.instant_on_top) => {
                return Some(&[EventKind::Begin, EventKind::End]);
            }
            _ => {}
        }
        Some(&[])
    }
}
