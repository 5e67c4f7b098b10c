//! Streams the records of any tool's FXT without copying them out of one buffer.

mod tables;

pub use tables::Tables;

use crate::record::{
    DefinedRefs, Event, EventHeader, EventKind, MAGIC, Malformed, Metadata, Record, record_words,
};
use crate::schedule::ScheduleEvent;
use crate::words::{WORD_BYTES, as_bytes};
use rustc_hash::FxHashMap;
use std::io::{self, Read};
use zerocopy::IntoBytes;

/// Small enough to stay in a core's cache between the read and the decoding.
const BUFFER_WORDS: usize = (256 << 10) / WORD_BYTES;
const MAX_LARGE_RECORD_WORDS: usize = (64 << 20) / WORD_BYTES;

/// Why [`Reader::next`] gave no record.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input failed. Reading may go on afterwards, as it does after `WouldBlock`.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// There was not a single byte.
    #[error("the file is empty")]
    Empty,
    /// The input does not start with FXT's magic record.
    #[error("this is not an FXT trace: it does not start with FXT's magic number")]
    NotFxt {
        /// The first bytes, from which a caller may tell what it is instead.
        start: Vec<u8>,
    },
    /// A record is damaged. Reading goes on with the next one if that can be found, and ends if not.
    #[error("damage at byte {offset}: {cause}")]
    Damaged {
        /// Where the record starts.
        offset: u64,
        /// What is wrong with it.
        cause: Malformed,
    },
}

/// A record, with what is needed to resolve its references.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Where the record starts in the input, in bytes.
    pub offset: u64,
    /// The record as it was stored.
    pub words: &'a [u64],
    /// The record. All of its references are defined in `tables`.
    pub record: Record<'a>,
    /// The tables of the record's provider, with this record applied.
    pub tables: &'a Tables,
}

/// Reads a trace record by record.
///
/// ```
/// # fn main() -> Result<(), fxtrace_format::reader::ReadError> {
/// use fxtrace_format::{Reader, record::Record};
/// # let file = &fxtrace_format::record::MAGIC.to_le_bytes()[..];
/// let mut reader = Reader::new(file);
/// while let Some(entry) = reader.next()? {
///     if let Record::Event(event) = entry.record {
///         println!("{} {}", entry.tables.nanos(event.timestamp), entry.tables.text(event.name));
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Reader<R> {
    input: R,
    buffer: Vec<u64>,
    filled_bytes: usize,
    /// The next record's place in `buffer`.
    position: usize,
    /// Where `buffer` starts in the input.
    buffer_offset: u64,
    ended: bool,
    providers: Providers,
}

impl<R: Read> Reader<R> {
    /// Reads from `input`, which needs no buffering of its own.
    pub fn new(input: R) -> Self {
        Self {
            input,
            buffer: vec![0; BUFFER_WORDS],
            filled_bytes: 0,
            position: 0,
            buffer_offset: 0,
            ended: false,
            providers: Providers::default(),
        }
    }

    /// How many bytes of the input the records so far took.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.buffer_offset + (self.position * WORD_BYTES) as u64
    }

    /// The next record, or `None` at the end.
    #[expect(clippy::should_implement_trait, reason = "entries borrow from the reader")]
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>, ReadError> {
        let length = match self.buffered_record() {
            Some(length) => length,
            None => match self.read_record()? {
                Some(length) => length,
                None => return Ok(None),
            },
        };
        let offset = self.offset();
        let words = &self.buffer[self.position..][..length];
        self.position += length;
        let damaged = |cause| ReadError::Damaged { offset, cause };
        let record = Record::decode(words, &*self.providers.current).map_err(damaged)?;
        if !matches!(record, Record::Event(_)) {
            self.providers.apply(record).map_err(damaged)?;
        }
        Ok(Some(Entry { offset, words, record, tables: &self.providers.current }))
    }

    /// Hands `each` the sound events that are next and already read, and returns how many there
    /// were. It stops at anything else, which is for [`Self::next`]. Alternating the two is the
    /// fastest way through a trace.
    #[inline(always)]
    pub fn buffered_events(&mut self, mut each: impl FnMut(&Event, &Tables)) -> u64 {
        if self.offset() == 0 {
            return 0;
        }
        let (tables, buffered) = (&*self.providers.current, self.buffered_words());
        let (mut rest, mut count) = (buffered, 0);
        let mut checked_refs = None;
        while let Some(header) = rest.first().copied().map(EventHeader::from_bits) {
            // Most events are bare. For those, `each` is compiled again with their shape known.
            if let [_, timestamp, after @ ..] = rest
                && let Some(kind) = header.bare_kind()
                && (checked_refs == Some(header.shared_refs()) || header.has_shared_refs(tables))
                && (header.name() == 0 || tables.has_string(header.name()))
            {
                match kind {
                    EventKind::Begin => {
                        each(&header.bare_event(EventKind::Begin, *timestamp), tables)
                    }
                    _ => each(&header.bare_event(EventKind::End, *timestamp), tables),
                }
                (rest, checked_refs) = (after, Some(header.shared_refs()));
            } else if let Some((words, after)) = rest.split_at_checked(header.words())
                && let Ok(Some(event)) = Event::decode(words, tables)
            {
                each(&event, tables);
                rest = after;
            } else {
                break;
            }
            count += 1;
        }
        self.position += buffered.len() - rest.len();
        count
    }

    /// The same for at most `most` switches and wake-ups, in the form that [`crate::TraceWriter`] gives them.
    #[inline(always)]
    pub fn buffered_schedule(&mut self, most: u64, mut each: impl FnMut(ScheduleEvent)) -> u64 {
        let mut count = 0;
        while count < most
            && self.offset() > 0
            && let Some(length) = self.buffered_record()
            && let Some(event) = ScheduleEvent::decode(
                &self.buffer[self.position..][..length],
                &self.providers.current,
            )
        {
            each(event);
            (self.position, count) = (self.position + length, count + 1);
        }
        count
    }

    #[inline(always)]
    fn buffered_words(&self) -> &[u64] {
        &self.buffer[self.position..self.filled_bytes / WORD_BYTES]
    }

    /// The length of the next record, if all of it is in the buffer.
    #[inline(always)]
    fn buffered_record(&self) -> Option<usize> {
        let words = self.buffered_words();
        Some(record_words(*words.first()?)).filter(|length| (1..=words.len()).contains(length))
    }

    #[cold]
    fn read_record(&mut self) -> Result<Option<usize>, ReadError> {
        while !self.ended {
            let header = self.buffered_words().first().copied();
            if self.offset() == 0 && header.is_some_and(|header| header != MAGIC) {
                return Err(self.end_as_foreign());
            }
            if let Some(length) = self.buffered_record() {
                return Ok(Some(length));
            }
            match header.map(record_words) {
                Some(0) => return Err(self.end_at(Malformed::ZeroLength)),
                Some(length) if length > MAX_LARGE_RECORD_WORDS => {
                    return Err(self.end_at(Malformed::TooLarge));
                }
                _ => {}
            }
            if self.read_more()? == 0 {
                match (self.offset(), self.filled_bytes) {
                    (0, _) => return Err(self.end_as_foreign()),
                    (_, 0) => self.ended = true,
                    _ => return Err(self.end_at(Malformed::Truncated)),
                }
            }
        }
        Ok(None)
    }

    /// Moves the unread bytes to the front, and reads once into the space behind them.
    fn read_more(&mut self) -> io::Result<usize> {
        let consumed = self.position * WORD_BYTES;
        if consumed > 0 {
            self.buffer.as_mut_bytes().copy_within(consumed..self.filled_bytes, 0);
            self.buffer_offset += consumed as u64;
            self.filled_bytes -= consumed;
            self.position = 0;
        }
        if self.filled_bytes == self.buffer.len() * WORD_BYTES {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        loop {
            match self.input.read(&mut self.buffer.as_mut_bytes()[self.filled_bytes..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.inspect(|count| self.filled_bytes += count),
            }
        }
    }

    fn end(&mut self) {
        self.ended = true;
        self.filled_bytes = self.position * WORD_BYTES;
    }

    fn end_at(&mut self, cause: Malformed) -> ReadError {
        self.end();
        ReadError::Damaged { offset: self.offset(), cause }
    }

    fn end_as_foreign(&mut self) -> ReadError {
        let start = as_bytes(&self.buffer)[..self.filled_bytes.min(64)].to_vec();
        self.end();
        if start.is_empty() { ReadError::Empty } else { ReadError::NotFxt { start } }
    }
}

#[derive(Default)]
struct Providers {
    current: Box<Tables>,
    others: FxHashMap<u32, Box<Tables>>,
    strings_defined: u64,
}

impl Providers {
    #[inline(never)]
    fn apply(&mut self, record: Record) -> Result<(), Malformed> {
        match record {
            Record::Metadata(Metadata::ProviderInfo { provider, name }) => {
                self.others.remove(&provider);
                self.switch_to(Box::new(Tables::for_provider(provider, name)));
            }
            Record::Metadata(Metadata::ProviderSection { provider })
                if provider != self.current.provider() =>
            {
                let Some(tables) = self.others.remove(&provider) else {
                    // What follows must not resolve against the previous provider's tables.
                    self.switch_to(Box::new(Tables::for_provider(provider, b"")));
                    return Err(Malformed::UndefinedProvider);
                };
                self.switch_to(tables);
            }
            Record::Initialization { ticks_per_second: 0 } => return Err(Malformed::ZeroTickRate),
            Record::Initialization { ticks_per_second } => {
                self.current.set_tick_rate(ticks_per_second);
            }
            Record::String { index, text } if index != 0 => {
                self.strings_defined += 1;
                self.current.define_string(index, text, self.strings_defined);
            }
            Record::Thread { index, thread } if index != 0 => {
                self.current.define_thread(index, thread);
            }
            _ => {}
        }
        Ok(())
    }

    fn switch_to(&mut self, tables: Box<Tables>) {
        let previous = std::mem::replace(&mut self.current, tables);
        if previous.provider() != self.current.provider() {
            self.others.insert(previous.provider(), previous);
        }
    }
}
