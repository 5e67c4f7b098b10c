//! Finds the async and flow events in checked records, and follows which async spans are open.

use fxtrace_format::async_pairs::AsyncPairs;
use fxtrace_format::record::{EventHeader, EventKind, MAX_STRING_INDEX, StringRef, split_records};
use fxtrace_format::words::as_bytes;
use fxtrace_format::writer::Run;

/// The most open spans, and ends without a begin, that are remembered for one provider.
pub(crate) const MAX_WAITING: usize = 1 << 17;
const BEGIN: u8 = EventKind::AsyncBegin as u8;
const END: u8 = EventKind::AsyncEnd as u8;

/// An async or flow event. Decoding all of it would cost more than checking it did.
#[derive(Clone, Copy)]
pub(crate) struct IdEvent<'a> {
    pub words: &'a [u64],
}

impl<'a> IdEvent<'a> {
    pub fn header(&self) -> EventHeader {
        EventHeader::from_bits(self.words[0])
    }

    pub fn id(&self) -> u64 {
        self.words[self.words.len() - 1]
    }

    pub fn time_ns(&self) -> u64 {
        self.words[1]
    }

    pub fn name(&self) -> StringRef<'a> {
        match self.header().name() {
            index @ ..=MAX_STRING_INDEX => StringRef::Index(index),
            inline => {
                StringRef::Inline(&as_bytes(&self.words[2..])[..(inline & MAX_STRING_INDEX).into()])
            }
        }
    }

    /// Whether `other` has the same id and name.
    #[inline(always)]
    fn is_of_same_span(&self, other: &Self) -> bool {
        let name = self.header().name();
        self.id() == other.id()
            && name == other.header().name()
            && (name <= MAX_STRING_INDEX || self.name() == other.name())
    }
}

/// Each async or flow event, with its kind and the place of its id among the words of `records`.
#[inline(always)]
pub(crate) fn id_events(records: &[u64]) -> impl Iterator<Item = (IdEvent<'_>, EventKind, usize)> {
    let mut end = 0;
    split_records(records).filter_map(move |words| {
        end += words.len();
        let header = EventHeader::from_bits(words[0]);
        let kind = header.kind().filter(|kind| kind.is_async() || kind.is_flow())?;
        Some((IdEvent { words }, kind, end - 1))
    })
}

/// One provider's open async spans, each with a `T`.
pub(crate) struct OpenAsyncSpans<T>(AsyncPairs<u64, T>);

impl<T> Default for OpenAsyncSpans<T> {
    fn default() -> Self {
        Self(AsyncPairs::default())
    }
}

impl<T> OpenAsyncSpans<T> {
    /// `keep` makes the `T` for a begin.
    pub fn observe(&mut self, run: &Run, keep: impl Fn(IdEvent) -> T) {
        if !run.summary.has_async {
            return;
        }
        let strings = run.provider.strings();
        let mut add = |event: IdEvent| {
            let (name, time_ns) = (strings.hash(event.name()), event.time_ns());
            self.0.limit_to(MAX_WAITING);
            match event.header().event_kind() {
                BEGIN => self.0.begin(event.id(), name, time_ns, keep(event)),
                _ => self.0.end(event.id(), name, time_ns, ()),
            };
        };
        // A span that ends before the next one begins need never be in the table.
        let mut last_begin: Option<IdEvent> = None;
        for event in split_records(&run.records).map(|words| IdEvent { words }) {
            match event.header().event_kind() {
                BEGIN => last_begin.replace(event).into_iter().for_each(&mut add),
                END if last_begin.is_some_and(|it| it.is_of_same_span(&event)) => last_begin = None,
                END => add(event),
                _ => {}
            }
        }
        last_begin.into_iter().for_each(add);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.open()
    }
}
