//! Keeps a thread's events in a shape that Perfetto reads as they were meant.

use crate::record::{Arguments, Event, EventKind};

/// What Perfetto's slice stack holds for one thread.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    depth: usize,
    /// An instant stays on top of that stack until the next slice event, and would take a flow that
    /// belongs to the span around it.
    instant_on_top: bool,
    /// A complete event may stand after the flows inside it, so this thread's are left as they are.
    has_complete_events: bool,
}

impl Nesting {
    /// Whether forgetting this state changes nothing.
    pub fn is_idle(self) -> bool {
        self.depth == 0 && !self.has_complete_events
    }

    /// The events to write in place of `event`.
    pub fn arrange<'a>(&mut self, event: Event<'a>) -> impl Iterator<Item = Event<'a>> + use<'a> {
        let helper = move |kind: &EventKind| Event {
            kind: *kind,
            arguments: if *kind == EventKind::Instant { event.arguments } else { Arguments::NONE },
            detail: 0,
            ..event
        };
        let before = self.step(event.kind);
        before.unwrap_or_default().iter().map(helper).chain(before.map(|_| event))
    }

    /// The kinds of event to write before one of `kind`, or `None` if that one must be left out.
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
