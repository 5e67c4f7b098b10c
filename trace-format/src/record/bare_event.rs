//! Recognizes a *bare* event by its header: the begin or end of a span, with no argument and nothing inline.

use super::refs::INLINE_STRING;
use super::{Arguments, DefinedRefs, Event, EventHeader, EventKind, StringRef, ThreadRef};

/// The bits that say what shape an event has.
const SHAPE: u64 = EventHeader::from_bits(u64::MAX)
    .with_thread(0)
    .with_category(INLINE_STRING)
    .with_name(INLINE_STRING)
    .into_bits();

const fn bare(kind: EventKind) -> u64 {
    EventHeader::new().with_words(2).with_event_kind(kind as u8).into_bits()
}

impl EventHeader {
    /// The kind of event, if it is bare.
    #[inline(always)]
    pub(crate) fn bare_kind(self) -> Option<EventKind> {
        match self.into_bits() & SHAPE {
            shape if shape == const { bare(EventKind::Begin) } => Some(EventKind::Begin),
            shape if shape == const { bare(EventKind::End) } => Some(EventKind::End),
            _ => None,
        }
    }

    /// The thread and the category, which most events share with the event before them.
    #[inline(always)]
    pub(crate) fn shared_refs(self) -> u64 {
        self.into_bits()
            & const { Self::from_bits(0).with_thread(u8::MAX).with_category(u16::MAX).into_bits() }
    }

    /// Whether the thread and the category of a bare event are defined.
    #[inline(always)]
    pub(crate) fn has_shared_refs(self, defined: &impl DefinedRefs) -> bool {
        self.thread() != 0
            && defined.has_thread(self.thread())
            && (self.category() == 0 || defined.has_string(self.category()))
    }

    /// The bare event with this header.
    #[inline(always)]
    pub(crate) fn bare_event(self, kind: EventKind, timestamp: u64) -> Event<'static> {
        Event {
            kind,
            timestamp,
            thread: ThreadRef::Index(self.thread()),
            category: StringRef::Index(self.category()),
            name: StringRef::Index(self.name()),
            arguments: Arguments::NONE,
            detail: 0,
        }
    }
}
