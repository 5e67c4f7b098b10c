//! Every FXT record, as a value that borrows its text from the words it was decoded from.
//!
//! Strings and threads stay as references here; [`crate::reader::Tables`] resolves them.

mod argument;
mod argument_list;
mod argument_store;
mod blob;
mod cursor;
mod definition;
mod error;
mod event;
mod log;
mod metadata;
mod object;
mod profiler;
mod refs;
mod scheduling;

pub use argument::{Argument, Value};
pub use argument_list::{ArgumentIter, ArgumentList, Arguments, MAX_ARGUMENTS};
pub use argument_store::{ShortArguments, StoredArguments};
pub use blob::{Blob, BlobMetadata, LargeBlob};
pub use cursor::{AnyRefs, DefinedRefs};
pub use error::{Malformed, Unencodable};
pub use event::{ArgumentTraits, Event, EventHeader, EventKind};
pub use log::Log;
pub use metadata::{MAGIC, Metadata};
pub use object::{KernelObject, UserspaceObject};
pub use profiler::{Profiler, ProfilerData};
pub use refs::{MAX_STRING_BYTES, MAX_STRING_INDEX, StringRef, Thread, ThreadRef};
pub use scheduling::{Scheduling, ThreadState};

use bitfield_struct::bitfield;
use cursor::Cursor;

/// The most words in any record but a large one, its header included.
pub const MAX_RECORD_WORDS: usize = 4095;

mod kind {
    pub const METADATA: u8 = 0;
    pub const INITIALIZATION: u8 = 1;
    pub const STRING: u8 = 2;
    pub const THREAD: u8 = 3;
    pub const EVENT: u8 = 4;
    pub const BLOB: u8 = 5;
    pub const USERSPACE_OBJECT: u8 = 6;
    pub const KERNEL_OBJECT: u8 = 7;
    pub const SCHEDULING: u8 = 8;
    pub const LOG: u8 = 9;
    pub const PROFILER: u8 = 10;
    pub const LARGE: u8 = 15;
}

#[bitfield(u64)]
struct Header {
    #[bits(4)]
    kind: u8,
    #[bits(12)]
    words: usize,
    #[bits(48)]
    __: u64,
}

#[bitfield(u64)]
struct LargeHeader {
    #[bits(4)]
    kind: u8,
    #[bits(32)]
    words: usize,
    #[bits(4)]
    large_kind: u8,
    #[bits(4)]
    layout: u8,
    #[bits(20)]
    __: u32,
}

/// The length, in words and counting the header, of the record that starts with `header`.
#[inline(always)]
pub fn record_words(header: u64) -> usize {
    match Header::from_bits(header) {
        normal if normal.kind() != kind::LARGE => normal.words(),
        _ => LargeHeader::from_bits(header).words(),
    }
}

/// Splits `words` into records, and stops at the first one that is empty or incomplete.
pub fn split_records(mut words: &[u64]) -> impl Iterator<Item = &[u64]> {
    std::iter::from_fn(move || {
        let length = record_words(*words.first()?);
        words.split_off(..length).filter(|record| !record.is_empty())
    })
}

/// One FXT record.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "a variant that wraps a type is described there")]
pub enum Record<'a> {
    Metadata(Metadata<'a>),
    /// Sets the current provider's tick rate.
    Initialization {
        ticks_per_second: u64,
    },
    /// Defines, or redefines, an entry of the current provider's string table.
    String {
        index: u16,
        text: &'a [u8],
    },
    /// Defines, or redefines, an entry of the current provider's thread table.
    Thread {
        index: u8,
        thread: Thread,
    },
    Event(Event<'a>),
    Blob(Blob<'a>),
    UserspaceObject(UserspaceObject<'a>),
    KernelObject(KernelObject<'a>),
    Scheduling(Scheduling<'a>),
    Log(Log<'a>),
    Profiler(Profiler<'a>),
    LargeBlob(LargeBlob<'a>),
    /// A type or subtype that this version does not know, header included.
    Unknown(&'a [u64]),
}

impl<'a> Record<'a> {
    /// Decodes the record that fills `words`, and checks its references against `defined`.
    #[inline(always)]
    pub fn decode(words: &'a [u64], defined: &impl DefinedRefs) -> Result<Self, Malformed> {
        let mut body = Cursor::new(words, defined);
        let header = body.word()?;
        let known = match Header::from_bits(header).kind() {
            kind::EVENT => Event::decode_body(header, body)?.map(Self::Event),
            _ => Self::decode_rare(header, body)?,
        };
        Ok(known.unwrap_or(Self::Unknown(words)))
    }

    #[inline(never)]
    fn decode_rare(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        Ok(Some(match Header::from_bits(header).kind() {
            kind::METADATA => return Ok(Metadata::decode(header, body)?.map(Self::Metadata)),
            kind::INITIALIZATION => Self::Initialization { ticks_per_second: body.word()? },
            kind::STRING => definition::decode_string(header, body)?,
            kind::THREAD => definition::decode_thread(header, body)?,
            kind::BLOB => Self::Blob(Blob::decode(header, body)?),
            kind::USERSPACE_OBJECT => Self::UserspaceObject(UserspaceObject::decode(header, body)?),
            kind::KERNEL_OBJECT => Self::KernelObject(KernelObject::decode(header, body)?),
            kind::SCHEDULING => return Ok(Scheduling::decode(header, body)?.map(Self::Scheduling)),
            kind::LOG => Self::Log(Log::decode(header, body)?),
            kind::PROFILER => return Ok(Profiler::decode(header, body)?.map(Self::Profiler)),
            kind::LARGE => return Ok(LargeBlob::decode(header, body)?.map(Self::LargeBlob)),
            _ => return Ok(None),
        }))
    }

    /// Appends the record to `out`, or leaves `out` as it was if a field is past FXT's limits.
    pub fn encode(&self, out: &mut Vec<u64>) -> Result<(), Unencodable> {
        let start = out.len();
        self.encode_at(start, out).inspect_err(|_| out.truncate(start))
    }

    fn encode_at(&self, start: usize, out: &mut Vec<u64>) -> Result<(), Unencodable> {
        if let Self::Event(event) = self {
            return event.encode(out);
        }
        // Each encoder appends its body and returns its own header fields.
        out.push(0);
        let (kind, fields) = match *self {
            Self::Metadata(metadata) => (kind::METADATA, metadata.encode(out)?),
            Self::Initialization { ticks_per_second } => {
                out.push(ticks_per_second);
                (kind::INITIALIZATION, 0)
            }
            Self::String { index, text } => {
                (kind::STRING, definition::encode_string(index, text, out)?)
            }
            Self::Thread { index, thread } => {
                (kind::THREAD, definition::encode_thread(index, thread, out))
            }
            Self::Blob(blob) => (kind::BLOB, blob.encode(out)?),
            Self::UserspaceObject(object) => (kind::USERSPACE_OBJECT, object.encode(out)?),
            Self::KernelObject(object) => (kind::KERNEL_OBJECT, object.encode(out)?),
            Self::Scheduling(scheduling) => (kind::SCHEDULING, scheduling.encode(out)?),
            Self::Log(log) => (kind::LOG, log.encode(out)?),
            Self::Profiler(profiler) => (kind::PROFILER, profiler.encode(out)?),
            Self::LargeBlob(blob) => (kind::LARGE, blob.encode(out)?),
            Self::Unknown(words) => {
                out.pop();
                out.extend_from_slice(words);
                return Ok(());
            }
            Self::Event(_) => unreachable!("encoded above"),
        };
        let words = out.len() - start;
        out[start] = match kind {
            kind::LARGE => {
                LargeHeader::from_bits(fields).with_kind(kind).with_words_checked(words)?.into()
            }
            _ => Header::from_bits(fields).with_kind(kind).with_words_checked(words)?.into(),
        };
        Ok(())
    }
}
