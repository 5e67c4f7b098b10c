//! A set of numbers that takes about a bit for each, where they are consecutive as a thread's ids are.

use rustc_hash::FxHashMap;

const PAGE_WORDS: usize = 8;
const PAGE_IDS: u64 = PAGE_WORDS as u64 * 64;

#[derive(Default)]
pub(super) struct IdSet(FxHashMap<u64, [u64; PAGE_WORDS]>);

impl IdSet {
    /// Returns whether `id` is new.
    #[inline]
    pub fn insert(&mut self, id: u64) -> bool {
        let word = &mut self.0.entry(id / PAGE_IDS).or_default()[word_of(id)];
        std::mem::replace(word, *word | bit_of(id)) & bit_of(id) == 0
    }

    #[inline]
    pub fn contains(&self, id: u64) -> bool {
        self.0.get(&(id / PAGE_IDS)).is_some_and(|page| page[word_of(id)] & bit_of(id) != 0)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// The same for the positions of a trace's events, which count from 0.
#[derive(Default)]
pub(super) struct PositionSet(Vec<u64>);

impl PositionSet {
    #[inline]
    pub fn insert(&mut self, position: u64) {
        let index = (position / 64) as usize;
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] |= bit_of(position);
    }

    #[inline(always)]
    pub fn contains(&self, position: u64) -> bool {
        self.0.get((position / 64) as usize).is_some_and(|word| word & bit_of(position) != 0)
    }
}

fn word_of(id: u64) -> usize {
    (id % PAGE_IDS / 64) as usize
}

#[inline(always)]
fn bit_of(id: u64) -> u64 {
    1 << (id % 64)
}
