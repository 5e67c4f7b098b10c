//! A quick look at checked event records, which clears nearly all of them without decoding.

use super::Redactor;
use crate::record::{EventHeader, MAX_STRING_INDEX, inline_words, raw_arguments};
use crate::words::as_bytes;
use rustc_hash::FxHashSet;

/// Past this many, the harmless inline keys are learned afresh.
const MAX_INLINE_KEYS: usize = 512;
/// From this length, `memchr` is faster than a look at each word.
const LONG_TEXT_WORDS: usize = 8;

/// What is known of one provider's strings.
#[derive(Default)]
pub struct Screen {
    /// By string index.
    stored: Vec<StoredString>,
    /// Each as its length and its words. Longer keys are not remembered.
    harmless_keys: FxHashSet<(u16, u64, u64, u64)>,
}

#[derive(Clone, Copy)]
struct StoredString {
    is_secret_key: bool,
    has_sign: bool,
}

impl Screen {
    /// How many strings are known, counting from the empty one at index 0.
    pub fn known_strings(&self) -> usize {
        self.stored.len()
    }

    /// Takes the string with the next index.
    pub fn learn(&mut self, text: &[u8], is_secret_key: bool) {
        let has_sign = memchr::memchr2(b'=', b':', text).is_some();
        self.stored.push(StoredString { is_secret_key, has_sign });
    }

    /// Whether the string at `index` is the key of secrets.
    pub fn is_secret_key(&self, index: u16) -> bool {
        self.stored[usize::from(index)].is_secret_key
    }

    /// False if `redactor` would leave `record` as it is. Its thread and category must not be inline.
    #[inline(always)]
    pub fn may_hold_secret(&mut self, record: &[u64], redactor: &Redactor) -> bool {
        let header = EventHeader::from_bits(record[0]);
        if header.arguments() == 0 {
            return false;
        }
        for (header, argument) in raw_arguments(record) {
            let (key, value) = argument.split_at(inline_words(header.name()));
            let is_secret = match header.name() {
                index @ ..=MAX_STRING_INDEX => self.is_secret_key(index),
                inline => self.is_secret_inline_key(inline & MAX_STRING_INDEX, key, redactor),
            };
            let may_hide_one = header.string().is_some_and(|string| match string {
                ..=MAX_STRING_INDEX => self.stored[usize::from(string)].has_sign,
                inline => has_sign(&value[..inline_words(inline)]),
            });
            if is_secret || may_hide_one {
                return true;
            }
        }
        has_sign(&record[2..][..inline_words(header.name())])
    }

    #[inline(always)]
    fn is_secret_inline_key(&mut self, length: u16, words: &[u64], redactor: &Redactor) -> bool {
        let word = |at| words.get(at).copied().unwrap_or(0);
        let short = (words.len() <= 3).then(|| (length, word(0), word(1), word(2)));
        if short.is_some_and(|key| self.harmless_keys.contains(&key)) {
            return false;
        }
        let is_secret = redactor.matches(&as_bytes(words)[..length.into()]);
        if self.harmless_keys.len() >= MAX_INLINE_KEYS {
            self.harmless_keys.clear();
        }
        self.harmless_keys.extend(short.filter(|_| !is_secret));
        is_secret
    }
}

/// Whether text has a `=` or a `:`, without which no secret is found inside it.
#[inline(always)]
fn has_sign(text: &[u64]) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    let has_byte = |word: u64, byte: u8| {
        let zero_where_equal = word ^ (ONES * u64::from(byte));
        zero_where_equal.wrapping_sub(ONES) & !zero_where_equal & ONES << 7 != 0
    };
    match text.len() {
        ..LONG_TEXT_WORDS => text.iter().any(|word| has_byte(*word, b'=') | has_byte(*word, b':')),
        _ => memchr::memchr2(b'=', b':', as_bytes(text)).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef, Value};

    #[test]
    fn only_events_with_a_secret_key_or_a_sign_are_kept_for_a_closer_look() {
        let (redactor, mut screen) = (Redactor::new(&[""], true), Screen::default());
        for text in ["", "user", "password", "pwd=1"] {
            screen.learn(text.as_bytes(), redactor.matches(text.as_bytes()));
        }
        let mut check = |name: &str, key: StringRef, value: StringRef, expected| {
            let arguments = [
                Argument::new("n", Value::U64(b'='.into())),
                Argument { name: key, value: Value::String(value) },
            ];
            let event =
                Event::new(EventKind::Instant, 1, ThreadRef::Index(1), StringRef::Index(1), name);
            let mut record = Vec::new();
            Event { arguments: Arguments::new(&arguments), ..event }.write(&mut record);
            // The second look finds the inline keys remembered.
            let answers = [(); 2].map(|()| screen.may_hold_secret(&record, &redactor));
            assert_eq!(answers, [expected; 2], "{name} {key:?} {value:?}");
        };
        let [user, password, assignment] = [1, 2, 3].map(StringRef::Index);
        check("name", user, user, false);
        check("name", password, user, true);
        check("name", user, assignment, true);
        check("token=abc", user, user, true);
        for length in 0..80 {
            let start = "x".repeat(length);
            let [plain, key, equals, colon] =
                ["", "_token", "=", ":"].map(|end| start.clone() + end);
            check("name", plain.as_str().into(), plain.as_str().into(), false);
            check("name", key.as_str().into(), user, true);
            check("name", user, equals.as_str().into(), true);
            check("name", user, colon.as_str().into(), true);
        }
    }
}
