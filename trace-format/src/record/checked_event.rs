//! Looks into a checked event without decoding it. Its thread and category must not be inline.

use super::argument::ArgumentHeader;
use super::{EventHeader, MAX_STRING_INDEX};
use crate::words::words_for;

/// How many words of a record a string reference takes.
#[inline(always)]
pub(crate) fn inline_words(string: u16) -> usize {
    words_for(string.saturating_sub(MAX_STRING_INDEX + 1).into())
}

/// Each argument's header, and the record from the word after that on.
#[inline(always)]
pub(crate) fn raw_arguments(record: &[u64]) -> impl Iterator<Item = (ArgumentHeader, &[u64])> {
    let header = EventHeader::from_bits(record[0]);
    let mut rest = &record[2 + inline_words(header.name())..];
    (0..header.arguments()).map(move |_| {
        let (header, argument) = (ArgumentHeader::from_bits(rest[0]), rest);
        rest = &rest[header.words()..];
        (header, &argument[1..])
    })
}

/// Whether the value of any argument is a string.
#[inline(always)]
pub fn has_string_argument(record: &[u64]) -> bool {
    raw_arguments(record).any(|(header, _)| header.string().is_some())
}
