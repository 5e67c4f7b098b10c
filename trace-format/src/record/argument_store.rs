//! Arguments that are encoded as they come, for writers that learn their types at run time.

use super::Argument;
use super::{Arguments, MAX_ARGUMENTS};
use crate::words::WordSink;
use arrayvec::ArrayVec;

const SHORT_WORDS: usize = 32;

/// Arguments that are kept for later, already encoded.
#[derive(Default)]
pub struct StoredArguments {
    words: Vec<u64>,
    count: u8,
}

impl StoredArguments {
    /// None yet.
    pub const fn new() -> Self {
        Self { words: Vec::new(), count: 0 }
    }

    /// Adds an argument that fits in a record.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument) {
        argument.write(&mut self.words);
        self.count = self.count.saturating_add(1);
    }

    /// Removes them all, and keeps room for at most `words` words.
    #[inline]
    pub fn clear(&mut self, words: usize) {
        self.words.clear();
        self.words.shrink_to(words);
        self.count = 0;
    }

    /// The arguments so far.
    #[inline(always)]
    pub fn get(&self) -> Arguments<'_> {
        Arguments::encoded(self.count, &self.words)
    }
}

/// A few short arguments, encoded as they come. Where types are known only at run time, this looks at
/// each once, and a list would be looked at for every length that a record needs.
#[derive(Default)]
pub struct ShortArguments {
    words: ArrayVec<u64, SHORT_WORDS>,
    count: u8,
}

impl ShortArguments {
    /// Adds `argument`, if there is room.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument) -> bool {
        let has_room = usize::from(self.count) < MAX_ARGUMENTS
            && argument.words() <= self.words.remaining_capacity();
        if has_room {
            argument.write(&mut self.words);
            self.count += 1;
        }
        has_room
    }

    /// The arguments so far.
    #[inline(always)]
    pub fn get(&self) -> Arguments<'_> {
        Arguments::encoded(self.count, &self.words)
    }
}

impl WordSink for ArrayVec<u64, SHORT_WORDS> {
    #[inline(always)]
    fn word(&mut self, word: u64) {
        self.push(word);
    }
}
