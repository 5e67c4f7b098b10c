//! Compresses FXT records, and anything else that has their shape: a header with the length, a time, and
//! further words.
//!
//! zstd alone is slow on records and gains little, because no two have the same time. So each part of a
//! record first becomes a small number in a column of its own, and zstd gets the columns:
//!
//! | Column | Holds |
//! |---|---|
//! | Slots | For each record, where its header is in a table of recent ones |
//! | Times | The time since the record before |
//! | Changes | For each further word, how it differs from the same word of the last record with that header |
//! | Literals | The headers that were not in the table, and the words that differ too much, such as text |

use fxtrace_format::record::{record_words, split_records};
use fxtrace_format::words::WORD_BYTES;
use std::cell::RefCell;
use zstd::bulk::{Compressor, Decompressor};

const ZSTD_LEVEL: i32 = 1;
const SLOTS: usize = 256;
/// In the slots column: the header is a literal. No header is found in this slot.
const NEW_HEADER: u8 = 0;
/// In the times or changes column: the word is a literal. No number starts with this byte.
const LITERAL: u8 = 0;
/// The number 0 in a column.
const NO_CHANGE: u8 = 1;
const MAX_NUMBER: u64 = (1 << 56) - 1;
/// A larger change is probably other text, which zstd can match only if it is left as it is.
const MAX_CHANGE: u64 = (1 << 32) - 1;

thread_local! {
    /// Making one asks the CPU for its features, which is slow in a virtual machine.
    static ZSTD: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Compressed records.
pub struct PackedWords {
    /// One zstd frame for each column.
    frames: Box<[u8]>,
    /// The size of each frame, and of its column.
    sizes: [(u32, u32); 4],
    words: usize,
}

/// Working memory, which is kept because fresh pages would cost more than the packing.
pub struct WordPacker {
    columns: [Vec<u8>; 4],
    frame: Vec<u8>,
    zstd: Compressor<'static>,
}

impl WordPacker {
    pub fn new() -> Self {
        let zstd = Compressor::new(ZSTD_LEVEL).expect("zstd has this level");
        Self { columns: Default::default(), frame: Vec::new(), zstd }
    }

    /// Packs `parts` as one sequence. Each part is whole records.
    pub fn pack(&mut self, parts: &[&[u64]]) -> PackedWords {
        self.columns = split_into_columns(parts, std::mem::take(&mut self.columns));
        let mut frames = Vec::new();
        let sizes = self.columns.each_ref().map(|column| {
            self.frame.clear();
            if !column.is_empty() {
                self.frame.reserve(zstd::zstd_safe::compress_bound(column.len()));
                self.zstd.compress_to_buffer(column, &mut self.frame).expect("there is room");
            }
            frames.extend_from_slice(&self.frame);
            (self.frame.len() as u32, column.len() as u32)
        });
        let words = parts.iter().map(|part| part.len()).sum();
        PackedWords { frames: frames.as_slice().into(), sizes, words }
    }
}

impl PackedWords {
    /// The memory that this takes, apart from itself.
    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    pub fn unpack(&self) -> Vec<u64> {
        let mut rest = &*self.frames;
        let columns = self.sizes.map(|(frame_bytes, column_bytes)| {
            let frame = take(&mut rest, frame_bytes as usize);
            let mut column = Vec::with_capacity(column_bytes as usize + WORD_BYTES);
            let done = ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(frame, &mut column));
            done.expect("we made the frame");
            // A number is read with one load of a whole word.
            column.extend([0; WORD_BYTES]);
            column
        });
        join_columns(columns.each_ref().map(Vec::as_slice), self.words)
    }
}

fn split_into_columns(parts: &[&[u64]], mut columns: [Vec<u8>; 4]) -> [Vec<u8>; 4] {
    columns.iter_mut().for_each(Vec::clear);
    let [mut slots, mut times, mut changes, mut literals] = columns;
    let (mut recent, mut last_ns): ([&[u64]; SLOTS], u64) = ([&[]; _], 0);
    for part in parts {
        for record in split_records(part) {
            let slot = slot_of(record[0]);
            let mut model = std::mem::replace(&mut recent[usize::from(slot)], record);
            if model.first() == record.first() && slot != NEW_HEADER {
                slots.push(slot);
            } else {
                slots.push(NEW_HEADER);
                literals.extend_from_slice(&record[0].to_le_bytes());
                model = &[];
            }
            let [_, time_ns, ref fields @ ..] = *record else { continue };
            match zigzag(time_ns.wrapping_sub(std::mem::replace(&mut last_ns, time_ns))) {
                step @ ..=MAX_NUMBER => put_number(&mut times, step),
                _ => put_literal(&mut times, &mut literals, time_ns),
            }
            for (at, &word) in (2..).zip(fields) {
                let old = model.get(at).copied().unwrap_or(0);
                if old == word {
                    changes.push(NO_CHANGE);
                    continue;
                }
                match change(old, word) {
                    Some(change) => put_number(&mut changes, change),
                    None => put_literal(&mut changes, &mut literals, word),
                }
            }
        }
    }
    [slots, times, changes, literals]
}

fn join_columns(columns: [&[u8]; 4], length: usize) -> Vec<u64> {
    let [slots, mut times, mut changes, mut literals] = columns;
    // `recent` has where each slot's last record starts in `words`.
    let (mut words, mut recent, mut last_ns) = (Vec::with_capacity(length), [0; SLOTS], 0u64);
    for &slot in &slots[..slots.len() - WORD_BYTES] {
        let model = (slot != NEW_HEADER).then(|| recent[usize::from(slot)]);
        let header = model.map_or_else(|| take_word(&mut literals), |start| words[start]);
        recent[usize::from(slot_of(header))] = words.len();
        words.push(header);
        let length = record_words(header);
        if length > 1 {
            last_ns = match take_number(&mut times) {
                Some(step) => last_ns.wrapping_add(unzigzag(step)),
                None => take_word(&mut literals),
            };
            words.push(last_ns);
        }
        for at in 2..length {
            words.push(match take_number(&mut changes) {
                Some(change) => apply(model.map_or(0, |start| words[start + at]), change),
                None => take_word(&mut literals),
            });
        }
    }
    words
}

#[inline(always)]
fn slot_of(header: u64) -> u8 {
    (header.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56).max(1) as u8
}

/// How `new` differs from `old`, if that is by little. The lowest bit says that only the upper halves
/// differ, which is where an argument keeps a small value.
#[inline(always)]
fn change(old: u64, new: u64) -> Option<u64> {
    let difference = new.wrapping_sub(old).cast_signed();
    let is_upper = difference as u32 == 0;
    let number = zigzag((difference >> if is_upper { 32 } else { 0 }).cast_unsigned());
    (number <= MAX_CHANGE).then_some(number << 1 | u64::from(is_upper))
}

#[inline(always)]
fn apply(old: u64, change: u64) -> u64 {
    old.wrapping_add(unzigzag(change >> 1) << (32 * (change & 1)))
}

/// Makes a small negative difference a small number.
#[inline(always)]
fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline(always)]
fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// Appends seven bits to a byte. The first byte's trailing zeros count the others, so neither side needs
/// a branch that depends on the length.
#[inline(always)]
fn put_number(column: &mut Vec<u8>, number: u64) {
    let more_bytes = (number | 1).ilog2() / 7;
    let end = column.len() + 1 + more_bytes as usize;
    column.extend_from_slice(&((number << 1 | 1) << more_bytes).to_le_bytes());
    column.truncate(end);
}

#[inline(always)]
fn put_literal(column: &mut Vec<u8>, literals: &mut Vec<u8>, word: u64) {
    column.push(LITERAL);
    literals.extend_from_slice(&word.to_le_bytes());
}

/// `None` stands for a literal.
#[inline(always)]
fn take_number(column: &mut &[u8]) -> Option<u64> {
    let word = take_word(&mut &**column);
    if word as u8 == LITERAL {
        take(column, 1);
        return None;
    }
    let bytes = word.trailing_zeros() + 1;
    take(column, bytes as usize);
    Some((word & u64::MAX >> (64 - 8 * bytes)) >> bytes)
}

#[inline(always)]
fn take_word(column: &mut &[u8]) -> u64 {
    u64::from_le_bytes(take(column, WORD_BYTES).as_chunks().0[0])
}

/// Splits off the first `count` items, which the packer put there.
#[inline(always)]
pub fn take<'a, T>(items: &mut &'a [T], count: usize) -> &'a [T] {
    let taken;
    (taken, *items) = items.split_at(count);
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Words near each limit of the encoding, and any others.
    fn word() -> impl Strategy<Value = u64> {
        let near_a_power =
            (0..64u32, -2..3i64).prop_map(|(bit, by)| (1u64 << bit).wrapping_add_signed(by));
        prop_oneof![near_a_power, any::<u32>().prop_map(|it| u64::from(it) << 32), any::<u64>()]
    }

    fn record() -> impl Strategy<Value = Vec<u64>> {
        (prop_oneof![0..2u64, 0..1000u64], prop::collection::vec(word(), 0..5)).prop_map(
            |(name, body)| [vec![name << 48 | (body.len() as u64 + 1) << 4 | 4], body].concat(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(200)
        })]

        #[test]
        fn any_records_come_back(records in prop::collection::vec(record(), 0..300)) {
            let parts: Vec<_> = records.iter().map(Vec::as_slice).collect();
            prop_assert_eq!(WordPacker::new().pack(&parts).unpack(), records.concat());
        }
    }
}
