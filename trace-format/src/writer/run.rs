//! One thread's consecutive checked events, and their provider.

use crate::conventions::OWN_CATEGORY_INDEX;
use crate::record::{
    AnyRefs, Event, EventHeader, EventKind, Record, StringRef, Thread, Unencodable, split_records,
};
use crate::words::WORD_BYTES;
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

/// The provider of the records that the writer is given one by one.
pub(super) const OWN_PROVIDER: u32 = 1;

/// A provider, as a trace defines it.
#[derive(Debug)]
pub struct Provider {
    /// The provider's id in the trace, at least [`Self::FIRST_ID`].
    pub id: u32,
    /// The provider's name, which is also its process's.
    pub name: String,
    /// The provider's process.
    pub pid: u64,
    /// The strings only grow, while a snapshot may be reading them on another thread.
    strings: Arc<RwLock<Strings>>,
}

/// The strings that a provider has defined.
#[derive(Debug, Default)]
pub struct Strings {
    pub(super) records: Vec<u64>,
    /// The string with index 1 comes first.
    hashes: Vec<u64>,
}

impl Strings {
    /// A hash of the text, which is the same whether the string is stored or inline.
    #[inline]
    pub fn hash(&self, string: StringRef) -> u64 {
        let text = match string {
            StringRef::Inline(text) => text,
            StringRef::Index(index) => match self.hashes.get(usize::from(index).wrapping_sub(1)) {
                Some(hash) => return *hash,
                None => &[],
            },
        };
        FxBuildHasher.hash_one(text)
    }
}

impl Provider {
    /// The lowest id that the writer does not use itself.
    pub const FIRST_ID: u32 = OWN_PROVIDER + 1;

    /// A provider with no strings yet.
    pub fn new(id: u32, name: String, pid: u64) -> Self {
        Self { id, name, pid, strings: Arc::default() }
    }

    /// Gives `text` the next string index, for later runs to use.
    pub fn define(&self, text: &[u8]) -> Result<(), Unencodable> {
        let mut strings = self.strings.write().unwrap_or_else(PoisonError::into_inner);
        let index = u16::try_from(strings.hashes.len() + 1).map_err(|_| Unencodable)?;
        Record::String { index, text }.encode(&mut strings.records)?;
        strings.hashes.push(FxBuildHasher.hash_one(text));
        Ok(())
    }

    /// The same provider in a trace that knows its process as `pid`.
    pub fn with_pid(&self, pid: u64) -> Arc<Self> {
        Arc::new(Self { id: self.id, name: self.name.clone(), pid, strings: self.strings.clone() })
    }

    /// A copy that serves for loss records, and keeps none of the strings alive.
    pub fn without_strings(&self) -> Arc<Self> {
        Arc::new(Self::new(self.id, self.name.clone(), self.pid))
    }

    /// The size of the provider's string records.
    pub fn string_bytes(&self) -> usize {
        self.strings().records.len() * WORD_BYTES
    }

    /// The strings so far. No more can be defined while the guard is held.
    pub fn strings(&self) -> RwLockReadGuard<'_, Strings> {
        self.strings.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The begin records of a thread's open spans, outermost first.
pub type OpenSpans = Arc<[u64]>;

/// How many words of whole spans, from the outermost on, two [`OpenSpans`] share.
pub fn shared_span_words(first: &[u64], second: &[u64]) -> usize {
    let pairs = split_records(first).zip(split_records(second));
    pairs.take_while(|(first, second)| first == second).map(|(record, _)| record.len()).sum()
}

/// What can be known of a run without reading it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunSummary {
    /// The program's events. A span counts once, at its begin.
    pub events: u64,
    /// The time of the thread's latest event.
    pub last_ns: u64,
    /// Whether a flow event may be outside any span, or after an instant, and so needs a slice of its own.
    pub has_loose_flows: bool,
    /// Whether a flow event comes before any begin, end or instant.
    pub starts_with_flow: bool,
    /// Whether there is an async event.
    pub has_async: bool,
    /// Whether there is a flow event.
    pub has_flows: bool,
    /// Whether every async and flow id is known to be [unique](crate::conventions::ids::is_unique).
    pub has_only_unique_ids: bool,
    /// Whether an argument may hold [`ArgumentTraits::has_text`](crate::record::ArgumentTraits).
    pub has_text: bool,
    /// The kind of the last begin, end or instant.
    pub last_slice: Option<EventKind>,
}

impl RunSummary {
    /// Whether a record is one of the program's [`Self::events`].
    #[inline(always)]
    pub fn is_counted(kind: EventKind, header: EventHeader) -> bool {
        kind != EventKind::End && header.category() != OWN_CATEGORY_INDEX
    }

    /// Takes one more event into account, all but its time. A caller in doubt passes `is_in_span` as false.
    #[inline(always)]
    pub fn add(&mut self, kind: EventKind, header: EventHeader, is_in_span: bool) {
        self.events += u64::from(Self::is_counted(kind, header));
        if kind.is_flow() {
            self.has_flows = true;
            match self.last_slice {
                None if is_in_span => self.starts_with_flow = true,
                Some(EventKind::Begin | EventKind::End) if is_in_span => {}
                _ => self.has_loose_flows = true,
            }
        } else if kind.is_async() {
            self.has_async = true;
        }
        if matches!(kind, EventKind::Begin | EventKind::End | EventKind::Instant) {
            self.last_slice = Some(kind);
        }
    }
}

/// Consecutive checked events of one thread. A run knows the spans that were open around it, so it
/// can start a trace or follow a gap.
#[derive(Clone, Debug)]
pub struct Run<'a> {
    /// The provider that wrote the events.
    pub provider: Arc<Provider>,
    /// The thread's id.
    pub tid: u64,
    /// The thread's name.
    pub thread_name: Arc<[u8]>,
    /// The spans open before the first record.
    pub open_before: OpenSpans,
    /// The spans open after the last one.
    pub open_after: OpenSpans,
    /// Event records in nanoseconds, with thread reference [`WRITER`](crate::conventions::WRITER).
    pub records: Cow<'a, [u64]>,
    /// What the records hold.
    pub summary: RunSummary,
    /// Whether the thread has ended.
    pub is_last: bool,
}

impl Run<'_> {
    /// The thread.
    pub fn thread(&self) -> Thread {
        Thread { pid: self.provider.pid, tid: self.tid }
    }

    /// A copy that owns its records.
    pub fn to_stored(&self) -> Run<'static> {
        Run { records: Cow::Owned(self.records.to_vec()), summary: self.summary, ..self.before() }
            .leaving(self.open_after.clone(), self.is_last)
    }

    /// A run without records that stands for the thread's state before this one.
    pub fn before(&self) -> Run<'static> {
        Run {
            provider: self.provider.clone(),
            tid: self.tid,
            thread_name: self.thread_name.clone(),
            open_before: self.open_before.clone(),
            open_after: self.open_before.clone(),
            records: Cow::Borrowed(&[]),
            summary: RunSummary::default(),
            is_last: false,
        }
    }

    /// A run without records that stands for the thread's state after this one.
    pub fn after(&self) -> Run<'static> {
        Run { open_before: self.open_after.clone(), ..self.before() }
            .leaving(self.open_after.clone(), self.is_last)
    }

    fn leaving(self, open_after: OpenSpans, is_last: bool) -> Self {
        Self { open_after, is_last, ..self }
    }

    /// Each event.
    pub fn events(&self) -> impl Iterator<Item = (Event<'_>, &[u64])> {
        decode_events(&self.records)
    }
}

/// The events in checked `records`, each with its words.
pub fn decode_events(records: &[u64]) -> impl Iterator<Item = (Event<'_>, &[u64])> {
    split_records(records).filter_map(|words| Some((Event::decode(words, &AnyRefs).ok()??, words)))
}
