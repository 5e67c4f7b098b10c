//! A record of any type, and the two types that define table entries.

use super::header::{Header, LargeHeader, kind};
use super::{
    Blob, Cursor, DefinedRefs, Event, KernelObject, LargeBlob, Log, Malformed, Metadata, Profiler,
    Scheduling, Thread, Unencodable, UserspaceObject,
};
use crate::words::WordSink;
use bitfield_struct::bitfield;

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
            kind::STRING => decode_string(header, body)?,
            kind::THREAD => decode_thread(header, body)?,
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
            Self::String { index, text } => (kind::STRING, encode_string(index, text, out)?),
            Self::Thread { index, thread } => (kind::THREAD, encode_thread(index, thread, out)),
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

#[bitfield(u64)]
struct StringHeader {
    __: u16,
    #[bits(15)]
    index: u16,
    __: bool,
    #[bits(15)]
    length: usize,
    #[bits(17)]
    __: u32,
}

#[bitfield(u64)]
struct ThreadHeader {
    __: u16,
    index: u8,
    #[bits(40)]
    __: u64,
}

fn decode_string<'a>(
    header: u64,
    mut body: Cursor<'a, '_, impl DefinedRefs>,
) -> Result<Record<'a>, Malformed> {
    let header = StringHeader::from_bits(header);
    Ok(Record::String { index: header.index(), text: body.bytes(header.length())? })
}

fn encode_string(index: u16, text: &[u8], out: &mut Vec<u64>) -> Result<u64, Unencodable> {
    out.padded(text);
    Ok(StringHeader::new().with_index_checked(index)?.with_length_checked(text.len())?.into())
}

fn decode_thread<'a>(
    header: u64,
    mut body: Cursor<'a, '_, impl DefinedRefs>,
) -> Result<Record<'a>, Malformed> {
    let thread = Thread { pid: body.word()?, tid: body.word()? };
    Ok(Record::Thread { index: ThreadHeader::from_bits(header).index(), thread })
}

fn encode_thread(index: u8, thread: Thread, out: &mut Vec<u64>) -> u64 {
    out.extend([thread.pid, thread.tid]);
    ThreadHeader::new().with_index(index).into()
}
