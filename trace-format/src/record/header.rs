//! The first word of every record: its type and its length.

use bitfield_struct::bitfield;

/// The most words in any record but a large one, its header included.
pub const MAX_RECORD_WORDS: usize = 4095;

pub(super) mod kind {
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
pub(super) struct Header {
    #[bits(4)]
    pub kind: u8,
    #[bits(12)]
    pub words: usize,
    #[bits(48)]
    __: u64,
}

#[bitfield(u64)]
pub(super) struct LargeHeader {
    #[bits(4)]
    pub kind: u8,
    #[bits(32)]
    pub words: usize,
    #[bits(4)]
    pub large_kind: u8,
    #[bits(4)]
    pub layout: u8,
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
