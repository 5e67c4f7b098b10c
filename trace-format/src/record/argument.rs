//! The typed key-value pairs that events, objects and scheduling records carry.

use super::{AnyRefs, Cursor, DefinedRefs, MAX_RECORD_WORDS, Malformed, StringRef, Unencodable};
use crate::words::{WordSink, as_bytes, words_for};
use bitfield_struct::bitfield;

/// The most arguments in one record.
pub const MAX_ARGUMENTS: usize = 15;

#[bitfield(u64)]
struct ArgumentHeader {
    #[bits(4)]
    kind: u8,
    #[bits(12)]
    words: usize,
    name: u16,
    small_value: u32,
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

    fn fits(&self) -> bool {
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

    #[inline(always)]
    fn decode(record: &mut Cursor<'a, '_, impl DefinedRefs>) -> Result<Self, Malformed> {
        let header = ArgumentHeader::from_bits(record.word()?);
        let mut body = record.nested(header.words().wrapping_sub(1))?;
        let name = body.string(header.name())?;
        let small = header.small_value();
        // With the word read first, a caller that only checks needs no jump on the type.
        let word = if matches!(header.kind(), 3..=5 | 7 | 8) { body.word()? } else { 0 };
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

/// A record's arguments: a list to encode, or checked words that are decoded on demand.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(Storage<'a>);

#[derive(Clone, Copy)]
enum Storage<'a> {
    List(&'a [Argument<'a>]),
    Encoded { count: u8, words: &'a [u64] },
}

impl<'a> Arguments<'a> {
    /// No arguments.
    pub const NONE: Self = Self::new(&[]);

    /// The arguments in `list`.
    #[inline(always)]
    pub const fn new(list: &'a [Argument<'a>]) -> Self {
        Self(Storage::List(list))
    }

    /// How many there are.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self.0 {
            Storage::List(list) => list.len(),
            Storage::Encoded { count, .. } => count.into(),
        }
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each argument in turn.
    #[inline(always)]
    pub fn iter(&self) -> ArgumentIter<'a> {
        ArgumentIter(self.0)
    }

    pub(super) fn fit(&self) -> bool {
        match self.0 {
            Storage::List(list) => list.len() <= MAX_ARGUMENTS && list.iter().all(Argument::fits),
            Storage::Encoded { .. } => true,
        }
    }

    /// Appends the arguments and returns their count.
    pub(super) fn encode(&self, out: &mut Vec<u64>) -> Result<usize, Unencodable> {
        self.fit().then(|| self.write(out)).map(|()| self.len()).ok_or(Unencodable)
    }

    #[inline(always)]
    pub(super) fn decode(
        count: usize,
        record: &mut Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let start = record.rest();
        for _ in 0..count {
            Argument::decode(record)?;
        }
        let words = &start[..start.len() - record.rest().len()];
        Ok(Self(Storage::Encoded { count: count as u8, words }))
    }
}

/// Arguments that an event can be written with: [`Arguments`], or an array.
///
/// An array is written without a loop, so values whose types are known stay in registers.
pub trait ArgumentList: Copy + sealed::Sealed {
    /// How many there are.
    fn count(&self) -> usize;
    /// The encoded length.
    fn words(&self) -> usize;
    /// Writes exactly [`Self::words`] words.
    fn write(&self, sink: &mut impl WordSink);
}

/// Writers of raw memory rely on the length being exact.
mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Arguments<'_> {}
    impl<const N: usize> Sealed for [super::Argument<'_>; N] {}
}

impl ArgumentList for Arguments<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn words(&self) -> usize {
        match self.0 {
            Storage::List([]) => 0,
            Storage::List(list) => list.iter().map(Argument::words).sum(),
            Storage::Encoded { words, .. } => words.len(),
        }
    }

    #[inline(always)]
    fn write(&self, sink: &mut impl WordSink) {
        match self.0 {
            Storage::List(list) => {
                for argument in list {
                    argument.write(sink);
                }
            }
            Storage::Encoded { words, .. } => sink.padded(as_bytes(words)),
        }
    }
}

/// Repeats `$body` with `$at` set to each index below `$count`.
macro_rules! unrolled {
    ($at:ident < $count:ident => $body:expr) => {
        const { assert!($count <= MAX_ARGUMENTS) };
        unrolled!($at < $count => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
    };
    ($at:ident < $count:ident => $body:expr; $($index:literal)*) => {$(
        if const { $index < $count } {
            let $at = $index;
            $body;
        }
    )*};
}

impl<const N: usize> ArgumentList for [Argument<'_>; N] {
    #[inline(always)]
    fn count(&self) -> usize {
        N
    }

    #[inline(always)]
    fn words(&self) -> usize {
        let mut words = 0;
        unrolled!(at < N => words += self[at].words());
        words
    }

    #[inline(always)]
    fn write(&self, sink: &mut impl WordSink) {
        unrolled!(at < N => self[at].write(sink));
    }
}

/// A few short arguments, encoded as they come. Where types are known only at run time, this looks at
/// each once, and a list would be looked at for every length that a record needs.
#[derive(Default)]
pub struct ShortArguments {
    words: [u64; 32],
    used: usize,
    count: u8,
}

impl ShortArguments {
    /// Adds `argument`, if there is room.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument) -> bool {
        let has_room = usize::from(self.count) < MAX_ARGUMENTS
            && argument.words() <= self.words.len() - self.used;
        if has_room {
            let mut sink = ShortSink { words: &mut self.words, used: self.used };
            argument.write(&mut sink);
            (self.used, self.count) = (sink.used, self.count + 1);
        }
        has_room
    }

    /// The arguments so far.
    #[inline(always)]
    pub fn get(&self) -> Arguments<'_> {
        Arguments(Storage::Encoded { count: self.count, words: &self.words[..self.used] })
    }
}

struct ShortSink<'a> {
    words: &'a mut [u64; 32],
    used: usize,
}

impl WordSink for ShortSink<'_> {
    #[inline(always)]
    fn word(&mut self, word: u64) {
        self.words[self.used] = word;
        self.used += 1;
    }
}

impl PartialEq for Arguments<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl std::fmt::Debug for Arguments<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// See [`Arguments::iter`].
#[derive(Clone)]
pub struct ArgumentIter<'a>(Storage<'a>);

impl<'a> Iterator for ArgumentIter<'a> {
    type Item = Argument<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Argument<'a>> {
        match &mut self.0 {
            Storage::List(list) => list.split_off_first().copied(),
            Storage::Encoded { words, .. } => {
                let mut cursor = Cursor::new(words, &AnyRefs);
                let argument = Argument::decode(&mut cursor).ok()?;
                *words = cursor.rest();
                Some(argument)
            }
        }
    }

    /// Decodes in the caller's loop, which then pays only for the fields that it reads.
    #[inline(always)]
    fn for_each<F: FnMut(Argument<'a>)>(self, mut each: F) {
        match self.0 {
            Storage::List(list) => list.iter().copied().for_each(each),
            Storage::Encoded { words, .. } => {
                let mut cursor = Cursor::new(words, &AnyRefs);
                while let Ok(argument) = Argument::decode(&mut cursor) {
                    each(argument);
                }
            }
        }
    }
}
