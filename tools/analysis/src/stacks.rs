//! Summing samples.

use fxtrace_format::stacks::{Sample, Stack};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::num::NonZero;
use std::ops::{AddAssign, RangeInclusive};
use std::sync::Arc;

/// Counts and caches keep their stacks in memory, so each is emptied past this many frames.
const MAX_HELD_FRAMES: usize = 1 << 20;

/// Some samples of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// The sum of their weights.
    pub weight: u64,
    pub samples: u64,
}

impl Amount {
    pub fn of(sample: &Sample) -> Self {
        Self { weight: sample.weight, samples: 1 }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
    }
}

/// The last moment that `sample` describes. Only a wait has a length.
pub fn end_of(sample: &Sample) -> u64 {
    sample.time_ns.saturating_add(sample.wait.as_ref().map_or(0, |wait| wait.length_ns))
}

/// The part of `sample` that lies within `window`, if any. A wait keeps its share of its weight.
pub fn clipped(mut sample: Sample, window: &RangeInclusive<u64>) -> Option<Sample> {
    let (start, end) = (sample.time_ns.max(*window.start()), end_of(&sample).min(*window.end()));
    let length_ns = end.checked_sub(start)?;
    if let Some(wait) = sample.wait.as_mut().filter(|wait| length_ns < wait.length_ns) {
        let weight = u128::from(sample.weight) * u128::from(length_ns) / u128::from(wait.length_ns);
        wait.unfinished |= end - sample.time_ns < wait.length_ns;
        wait.continued |= start > sample.time_ns;
        wait.length_ns = NonZero::new(length_ns)?.get();
        (sample.time_ns, sample.weight) = (start, weight as u64);
    }
    Some(sample)
}

/// Sums the samples of each stack and key, so that a stack's frames are walked once and not for
/// every sample.
pub struct StackCounts<K> {
    /// Keyed by the stack's address. Holding the stack keeps another from taking that address.
    counts: FxHashMap<(usize, K), (Stack, Amount)>,
    frames: usize,
}

impl<K> Default for StackCounts<K> {
    fn default() -> Self {
        Self { counts: FxHashMap::default(), frames: 0 }
    }
}

impl<K: Hash + Eq> StackCounts<K> {
    pub fn add(&mut self, key: K, stack: Stack, amount: Amount) {
        let slot = self.counts.entry((Arc::as_ptr(&stack).addr(), key)).or_insert_with(|| {
            self.frames += stack.len() + 1;
            (stack, Amount::default())
        });
        slot.1 += amount;
    }

    pub fn is_full(&self) -> bool {
        self.frames > MAX_HELD_FRAMES
    }

    pub fn take(&mut self) -> impl Iterator<Item = (K, Stack, Amount)> + use<K> {
        let counts = std::mem::take(self).counts;
        counts.into_iter().map(|((_, key), (stack, amount))| (key, stack, amount))
    }
}

/// Remembers what was worked out for each recent stack.
pub struct StackCache<T> {
    /// Keyed by address, as in [`StackCounts`].
    values: FxHashMap<usize, (Stack, T)>,
    frames: usize,
}

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), frames: 0 }
    }
}

impl<T> StackCache<T> {
    /// The value for `stack`, which `make` works out if the stack is new.
    pub fn get(&mut self, stack: &Stack, make: impl FnOnce(&Stack) -> T) -> &T {
        if self.frames > MAX_HELD_FRAMES {
            *self = Self::default();
        }
        let (_, value) = self.values.entry(Arc::as_ptr(stack).addr()).or_insert_with(|| {
            self.frames += stack.len() + 1;
            (stack.clone(), make(stack))
        });
        value
    }
}
