//! The typed key-value pairs that events, objects and scheduling records carry.

use super::refs::INLINE_STRING;
use super::{Cursor, DefinedRefs, MAX_RECORD_WORDS, Malformed, StringRef};
use crate::words::{WordSink, words_for};
use bitfield_struct::bitfield;

#[bitfield(u64)]
pub(crate) struct ArgumentHeader {
    #[bits(4)]
    kind: u8,
    #[bits(12)]
    pub words: usize,
    pub name: u16,
    small_value: u32,
}

/// The types whose value has a word of its own, as one bit for each.
const WORD_KINDS: u32 = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8;
/// Those that [`Value::as_number`] accepts.
const NUMBER_KINDS: u32 = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 4 | 1 << 5;

#[inline(always)]
fn has_kind(kinds: u32, header: ArgumentHeader) -> bool {
    kinds >> header.kind() & 1 != 0
}

impl ArgumentHeader {
    /// The whole of an int32 argument whose name is in the string table.
    #[cfg(feature = "files")]
    #[inline(always)]
    pub const fn of_i32(name: u16, value: i32) -> Self {
        Self::new()
            .with_kind(1)
            .with_words(1)
            .with_name(name)
            .with_small_value(value.cast_unsigned())
    }

    /// The first of the two words of a kernel object id whose name is in the string table.
    #[cfg(feature = "files")]
    #[inline(always)]
    pub const fn of_koid(name: u16) -> Self {
        Self::new().with_kind(8).with_words(2).with_name(name)
    }

    #[inline(always)]
    pub fn is_number(self) -> bool {
        has_kind(NUMBER_KINDS, self)
    }

    /// The reference to the value, if that is a string.
    #[cfg(feature = "files")]
    #[inline(always)]
    pub fn string(self) -> Option<u16> {
        (self.kind() == 6).then_some(self.small_value() as u16)
    }

    /// Not 0 if the key is inline or the argument has three words or more. This takes no branch.
    #[inline(always)]
    pub fn text_bits(self) -> u64 {
        const ONE_WORD: u64 = ArgumentHeader::new().with_words(1).into_bits();
        const TEXT: ArgumentHeader =
            ArgumentHeader::new().with_words(MAX_RECORD_WORDS & !3).with_name(INLINE_STRING);
        self.into_bits().wrapping_add(ONE_WORD) & TEXT.into_bits()
    }
}

/// An argument's value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are their types")]
pub enum Value<'a> {
    Null,
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    Double(f64),
    String(StringRef<'a>),
    Pointer(u64),
    /// A kernel object id: on Linux, a pid or tid.
    Koid(u64),
    Bool(bool),
    Blob(&'a [u8]),
    /// A type that this version does not know. It is written again as null.
    Unknown,
}

impl Value<'_> {
    /// The value, if it is one that a counter can hold.
    #[inline(always)]
    pub fn as_number(self) -> Option<f64> {
        match self {
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value as f64),
            Self::U64(value) => Some(value as f64),
            Self::Double(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is an unsigned integer or an id.
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::U32(value) => Some(value.into()),
            Self::U64(value) | Self::Koid(value) | Self::Pointer(value) => Some(value),
            _ => None,
        }
    }
}

/// A named value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Argument<'a> {
    /// The key.
    pub name: StringRef<'a>,
    /// The value.
    pub value: Value<'a>,
}

impl<'a> Argument<'a> {
    /// An argument with an inline name.
    pub const fn new(name: &'a str, value: Value<'a>) -> Self {
        Self { name: StringRef::Inline(name.as_bytes()), value }
    }

    /// The encoded length.
    #[inline(always)]
    pub fn words(&self) -> usize {
        use Value::*;
        let value = match self.value {
            Null | Unknown | I32(_) | U32(_) | Bool(_) => 0,
            I64(_) | U64(_) | Double(_) | Pointer(_) | Koid(_) => 1,
            String(text) => text.words(),
            Blob(bytes) => words_for(bytes.len()),
        };
        1 + self.name.words() + value
    }

    pub(super) fn fits(&self) -> bool {
        let value_fits = !matches!(self.value, Value::String(text) if !text.fits());
        self.name.fits() && value_fits && self.words() <= MAX_RECORD_WORDS
    }

    /// Writes exactly [`Self::words`] words, which must be at most [`MAX_RECORD_WORDS`].
    #[inline(always)]
    pub fn write(&self, sink: &mut impl WordSink) {
        let (kind, small_value, word): (u64, u32, _) = match self.value {
            Value::Null | Value::Unknown => (0, 0, None),
            Value::I32(value) => (1, value.cast_unsigned(), None),
            Value::U32(value) => (2, value, None),
            Value::I64(value) => (3, 0, Some(value.cast_unsigned())),
            Value::U64(value) => (4, 0, Some(value)),
            Value::Double(value) => (5, 0, Some(value.to_bits())),
            Value::String(text) => (6, text.field().into(), None),
            Value::Pointer(value) => (7, 0, Some(value)),
            Value::Koid(value) => (8, 0, Some(value)),
            Value::Bool(value) => (9, value.into(), None),
            Value::Blob(bytes) => (10, bytes.len() as u32, None),
        };
        // The setters would be calls in a crate that is built without LTO.
        sink.word(
            kind << ArgumentHeader::KIND_OFFSET
                | ((self.words() & MAX_RECORD_WORDS) as u64) << ArgumentHeader::WORDS_OFFSET
                | u64::from(self.name.field()) << ArgumentHeader::NAME_OFFSET
                | u64::from(small_value) << ArgumentHeader::SMALL_VALUE_OFFSET,
        );
        self.name.write(sink);
        match (self.value, word) {
            (_, Some(word)) => sink.word(word),
            (Value::String(text), _) => text.write(sink),
            (Value::Blob(bytes), _) => sink.padded(bytes),
            _ => {}
        }
    }

    /// Steps over an argument that [`Self::decode`] would accept, in half the time.
    #[inline(always)]
    pub(super) fn skip(
        record: &mut Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<ArgumentHeader, Malformed> {
        let header =
            ArgumentHeader::from_bits(*record.rest().first().ok_or(Malformed::FieldPastEnd)?);
        let value_words = match header.kind() {
            6 => record.string_words(header.small_value() as u16)?,
            10 => words_for(header.small_value() as usize),
            _ => has_kind(WORD_KINDS, header).into(),
        };
        if record.string_words(header.name())? + value_words >= header.words() {
            return Err(Malformed::FieldPastEnd);
        }
        record.words(header.words()).map(|_| header)
    }

    #[inline(always)]
    pub(super) fn decode(record: &mut Cursor<'a, '_, impl DefinedRefs>) -> Result<Self, Malformed> {
        let header = ArgumentHeader::from_bits(record.word()?);
        let mut body = record.nested(header.words().wrapping_sub(1))?;
        let name = body.string(header.name())?;
        let small = header.small_value();
        let word = if has_kind(WORD_KINDS, header) { body.word()? } else { 0 };
        let value = match header.kind() {
            0 => Value::Null,
            1 => Value::I32(small.cast_signed()),
            2 => Value::U32(small),
            3 => Value::I64(word.cast_signed()),
            4 => Value::U64(word),
            5 => Value::Double(f64::from_bits(word)),
            6 => Value::String(body.string(small as u16)?),
            7 => Value::Pointer(word),
            8 => Value::Koid(word),
            9 => Value::Bool(small & 1 != 0),
            10 => Value::Blob(body.bytes(small as usize)?),
            _ => Value::Unknown,
        };
        Ok(Self { name, value })
    }
}
