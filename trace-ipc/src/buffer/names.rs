//! The append-only area in which a provider defines its strings.
//!
//! An entry is a header word and padded text. The first entry has string index 1, and so on.

use bitfield_struct::bitfield;
use fxtrace_format::categories::Level;
pub use fxtrace_format::conventions::OWN_CATEGORY_INDEX;
use fxtrace_format::words::{WordSink, as_bytes, words_for};

/// The size of the area: 2 MiB.
pub const NAMES_WORDS: usize = 1 << 18;

/// The longest entry. Longer names are written inline, and longer categories are cut.
pub const MAX_ENTRY_BYTES: usize = 255;

#[bitfield(u64)]
struct EntryHeader {
    length: u8,
    is_category: bool,
    #[bits(7)]
    level: u8,
    #[bits(48)]
    __: u64,
}

/// What a string is for. The same text has one entry for each of its roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The name of an event or an argument.
    Name,
    /// The category of the events of one level.
    Category(Level),
}

/// One string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// What it is for.
    pub role: Role,
    /// At most [`MAX_ENTRY_BYTES`] bytes.
    pub text: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The encoded length.
    pub fn words(&self) -> usize {
        1 + words_for(self.text.len())
    }

    /// Writes [`Self::words`] words.
    pub fn write(&self, sink: &mut impl WordSink) {
        let header = EntryHeader::new().with_length(self.text.len() as u8);
        sink.word(u64::from(match self.role {
            Role::Name => header,
            Role::Category(level) => header.with_is_category(true).with_level(level as u8),
        }));
        sink.padded(self.text);
    }

    /// Takes the first entry off `words`, unless it is incomplete or malformed.
    pub fn split_from(words: &mut &'a [u64]) -> Option<Self> {
        let (header, rest) = words.split_first()?;
        let header = EntryHeader::from_bits(*header);
        let role = match header.is_category() {
            true => Role::Category(Level::from_number(header.level())?),
            false => Role::Name,
        };
        let entry = Self { role, text: as_bytes(rest).get(..header.length().into())? };
        *words = &words[entry.words()..];
        Some(entry)
    }
}
