//! FXT's unit of storage, the 64-bit word.

use zerocopy::IntoBytes;

/// Bytes in a word.
pub const WORD_BYTES: usize = 8;

/// The words that hold `bytes` bytes and their padding.
#[inline]
pub const fn words_for(bytes: usize) -> usize {
    // Half the instructions of `div_ceil`.
    bytes.saturating_add(WORD_BYTES - 1) / WORD_BYTES
}

/// The words as they stand in a file.
#[inline]
pub fn as_bytes(words: &[u64]) -> &[u8] {
    words.as_bytes()
}

/// Where an encoder puts its words.
pub trait WordSink {
    /// Appends one word.
    fn word(&mut self, word: u64);

    /// Appends many words, in file order.
    #[inline(always)]
    fn words(&mut self, words: &[[u8; WORD_BYTES]]) {
        words.iter().for_each(|word| self.word(u64::from_le_bytes(*word)));
    }

    /// Appends words that may have been stored one by one a moment ago.
    #[inline(always)]
    fn recent_words(&mut self, words: &[u64]) {
        self.words(as_bytes(words).as_chunks().0);
    }

    /// Appends `bytes`, zero-padded to exactly [`words_for`] their length.
    #[inline(always)]
    fn padded(&mut self, bytes: &[u8]) {
        let (whole, tail) = bytes.as_chunks::<WORD_BYTES>();
        match whole {
            [] => {}
            [only] => self.word(u64::from_le_bytes(*only)),
            many => self.words(many),
        }
        if !tail.is_empty() {
            self.word(partial_word(tail));
        }
    }
}

/// Packs 1 to 7 bytes with overlapping loads, since a call to `memcpy` would cost more than an event.
#[inline(always)]
fn partial_word(tail: &[u8]) -> u64 {
    let length = tail.len();
    match (tail.first_chunk::<4>(), tail.last_chunk::<4>()) {
        (Some(low), Some(high)) => {
            u64::from(u32::from_le_bytes(*low))
                | u64::from(u32::from_le_bytes(*high)) << ((length - 4) * 8)
        }
        _ => {
            let byte = |at: usize| u64::from(tail[at]) << (at * 8);
            byte(0) | byte(length / 2) | byte(length - 1)
        }
    }
}

impl WordSink for Vec<u64> {
    #[inline]
    fn word(&mut self, word: u64) {
        self.push(word);
    }

    #[inline]
    fn words(&mut self, words: &[[u8; WORD_BYTES]]) {
        self.extend(words.iter().copied().map(u64::from_le_bytes));
    }
}

/// The longest prefix of `text` that has at most `limit` bytes and splits no UTF-8 character.
#[inline]
pub fn cut_text(text: &[u8], limit: usize) -> &[u8] {
    if text.len() <= limit { text } else { cut_longer_text(text, limit) }
}

fn cut_longer_text(text: &[u8], limit: usize) -> &[u8] {
    let starts_character = |at: &usize| text[*at] & 0xc0 != 0x80;
    let end = (limit.saturating_sub(3)..=limit).rev().find(starts_character);
    &text[..end.unwrap_or(limit)]
}
