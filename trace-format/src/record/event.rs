//! Event records: spans, instants, counters, async spans and flows.

use super::{
    Argument, ArgumentList, Arguments, Cursor, DefinedRefs, MAX_ARGUMENTS, MAX_RECORD_WORDS,
    Malformed, StringRef, ThreadRef, Unencodable, kind,
};
use crate::words::WordSink;
use bitfield_struct::bitfield;

/// An event's first word, for code that handles checked records without decoding them.
#[bitfield(u64)]
#[derive(PartialEq, Eq)]
pub struct EventHeader {
    /// The record type.
    #[bits(4, default = kind::EVENT)]
    pub record_kind: u8,
    /// The record's length.
    #[bits(12)]
    pub words: usize,
    /// An [`EventKind`].
    #[bits(4)]
    pub event_kind: u8,
    /// How many arguments follow.
    #[bits(4)]
    pub arguments: usize,
    /// The thread reference.
    pub thread: u8,
    /// The category's string reference.
    pub category: u16,
    /// The name's string reference.
    pub name: u16,
}

impl EventHeader {
    /// The kind of event, unless this is another record or an unknown kind.
    #[inline(always)]
    pub fn kind(self) -> Option<EventKind> {
        EventKind::from_field(self.event_kind()).filter(|_| self.record_kind() == kind::EVENT)
    }

    /// Checks the name and the arguments in `fields`, the words after the time of an event whose thread
    /// and category are not inline. Gives the words after the arguments.
    #[inline(always)]
    pub fn skip_name_and_arguments<'a>(
        self,
        fields: &'a [u64],
        defined: &impl DefinedRefs,
    ) -> Result<(&'a [u64], ArgumentTraits), Malformed> {
        let (mut cursor, mut are_numbers, mut text_bits) = (Cursor::new(fields, defined), true, 0);
        cursor.words(cursor.string_words(self.name())?)?;
        for _ in 0..self.arguments() {
            let header = Argument::skip(&mut cursor)?;
            are_numbers &= header.is_number();
            text_bits |= header.text_bits();
        }
        Ok((cursor.rest(), ArgumentTraits { are_numbers, has_text: text_bits != 0 }))
    }
}

/// What can be told of an event's arguments from their headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgumentTraits {
    /// Whether every value is a number.
    pub are_numbers: bool,
    /// Whether a key is inline, or a value is longer than a word.
    pub has_text: bool,
}

/// What an event stands for, and so what its [`Event::detail`] means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum EventKind {
    /// A moment. The detail is its scope: 0 thread, 1 process, 2 global.
    Instant,
    /// A sample of each argument. The detail is the counter's id.
    Counter,
    /// The start of a span on a thread.
    Begin,
    /// The end of the thread's innermost span.
    End,
    /// A whole span. The detail is its end, in ticks.
    Complete,
    /// The start of a span that may cross threads. The detail is its id.
    AsyncBegin,
    /// A moment in an async span. The detail is the span's id.
    AsyncInstant,
    /// The end of an async span. The detail is its id.
    AsyncEnd,
    /// The start of an arrow between spans. The detail is the flow's id.
    FlowBegin,
    /// A stop along a flow. The detail is the flow's id.
    FlowStep,
    /// The last stop of a flow. The detail is the flow's id.
    FlowEnd,
}

impl EventKind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 11] = {
        use EventKind::*;
        [
            Instant,
            Counter,
            Begin,
            End,
            Complete,
            AsyncBegin,
            AsyncInstant,
            AsyncEnd,
            FlowBegin,
            FlowStep,
            FlowEnd,
        ]
    };

    #[inline(always)]
    fn from_field(field: u8) -> Option<Self> {
        Self::ALL.get(usize::from(field)).copied()
    }

    /// Whether this is a flow's begin, step or end.
    #[inline(always)]
    pub fn is_flow(self) -> bool {
        matches!(self, Self::FlowBegin | Self::FlowStep | Self::FlowEnd)
    }

    /// Whether this is an async span's begin, instant or end.
    #[inline(always)]
    pub fn is_async(self) -> bool {
        matches!(self, Self::AsyncBegin | Self::AsyncInstant | Self::AsyncEnd)
    }
}

/// An event record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event<'a, A = Arguments<'a>> {
    /// What happened.
    pub kind: EventKind,
    /// When, in the provider's ticks.
    pub timestamp: u64,
    /// On which thread.
    pub thread: ThreadRef,
    /// The category.
    pub category: StringRef<'a>,
    /// The name.
    pub name: StringRef<'a>,
    /// The arguments.
    pub arguments: A,
    /// The trailing word: see [`EventKind`]. It is 0 for a begin or an end.
    pub detail: u64,
}

impl<'a> Event<'a> {
    /// An event with no arguments and a detail of 0.
    #[inline(always)]
    pub fn new(
        kind: EventKind,
        timestamp: u64,
        thread: impl Into<ThreadRef>,
        category: impl Into<StringRef<'a>>,
        name: impl Into<StringRef<'a>>,
    ) -> Self {
        let (thread, category, name) = (thread.into(), category.into(), name.into());
        Self { kind, timestamp, thread, category, name, arguments: Arguments::NONE, detail: 0 }
    }

    /// Decodes the record that fills `words`. `None` is any record but an event of a known kind.
    #[inline(always)]
    pub fn decode(words: &'a [u64], defined: &impl DefinedRefs) -> Result<Option<Self>, Malformed> {
        let mut body = Cursor::new(words, defined);
        Self::decode_body(body.word()?, body)
    }

    #[inline(always)]
    pub(super) fn decode_body(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        let header = EventHeader::from_bits(header);
        let Some(kind) = header.kind() else { return Ok(None) };
        Ok(Some(Self {
            kind,
            timestamp: body.word()?,
            thread: body.thread(header.thread())?,
            category: body.string(header.category())?,
            name: body.string(header.name())?,
            arguments: Arguments::decode(header.arguments(), &mut body)?,
            detail: match kind {
                EventKind::Begin | EventKind::End => 0,
                // The specification has no scope word, but Fuchsia writes one.
                EventKind::Instant => body.word().unwrap_or(0),
                _ => body.word()?,
            },
        }))
    }

    /// Appends the event to `out`, unless it is past FXT's limits.
    pub fn encode(&self, out: &mut Vec<u64>) -> Result<(), Unencodable> {
        let refs_fit = self.thread.fits() && self.category.fits() && self.name.fits();
        let fits = refs_fit && self.arguments.fit() && self.words() <= MAX_RECORD_WORDS;
        fits.then(|| self.write(out)).ok_or(Unencodable)
    }
}

impl<'a, A: ArgumentList> Event<'a, A> {
    /// The same event with other arguments.
    #[inline(always)]
    pub fn with_arguments<B>(self, arguments: B) -> Event<'a, B> {
        let Self { kind, timestamp, thread, category, name, detail, .. } = self;
        Event { kind, timestamp, thread, category, name, arguments, detail }
    }

    #[inline(always)]
    fn has_detail(&self) -> bool {
        match self.kind {
            EventKind::Begin | EventKind::End => false,
            EventKind::Instant => self.detail != 0,
            _ => true,
        }
    }

    /// The encoded length.
    #[inline(always)]
    pub fn words(&self) -> usize {
        let refs = self.thread.words() + self.category.words() + self.name.words();
        2 + refs + self.arguments.words() + usize::from(self.has_detail())
    }

    /// Writes exactly [`Self::words`] words, without checking FXT's limits: see [`Event::encode`].
    #[inline(always)]
    pub fn write(&self, sink: &mut impl WordSink) {
        // The setters would be calls in a crate that is built without LTO.
        sink.word(
            u64::from(kind::EVENT) << EventHeader::RECORD_KIND_OFFSET
                | ((self.words() & MAX_RECORD_WORDS) as u64) << EventHeader::WORDS_OFFSET
                | (self.kind as u64) << EventHeader::EVENT_KIND_OFFSET
                | ((self.arguments.count() & MAX_ARGUMENTS) as u64)
                    << EventHeader::ARGUMENTS_OFFSET
                | u64::from(self.thread.field()) << EventHeader::THREAD_OFFSET
                | u64::from(self.category.field()) << EventHeader::CATEGORY_OFFSET
                | u64::from(self.name.field()) << EventHeader::NAME_OFFSET,
        );
        sink.word(self.timestamp);
        self.thread.write(sink);
        self.category.write(sink);
        self.name.write(sink);
        self.arguments.write(sink);
        if self.has_detail() {
            sink.word(self.detail);
        }
    }
}
