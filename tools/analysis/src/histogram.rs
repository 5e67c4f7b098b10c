//! Quantiles of durations in bounded memory: exact for a few, and within 0.4% for many.

/// Each power of two is split into 2^7 buckets, whose middles are within 2^-8 of their values.
const PRECISION_BITS: u32 = 7;
/// Until there are this many, a list takes less room than buckets.
const MAX_LISTED: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    count: u64,
    max: u64,
    /// The values while they are few, and after that the count of each bucket from `first_bucket`.
    cells: Vec<u64>,
    first_bucket: Option<usize>,
}

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        self.count += 1;
        self.max = self.max.max(value);
        let place = self.first_bucket.map(|first| bucket_of(value).wrapping_sub(first));
        match place.and_then(|place| self.cells.get_mut(place)) {
            Some(count) => *count += 1,
            None => self.grow_for(value),
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    /// The smallest value that `fraction` of the values do not exceed, or 0 if there are none.
    pub fn quantile(&self, fraction: f64) -> u64 {
        self.ranked((fraction * self.count as f64).ceil() as u64)
    }

    /// The `rank`th smallest value, counting from 1. A rank past either end gives that end.
    pub fn ranked(&self, rank: u64) -> u64 {
        let rank = rank.max(1);
        if rank >= self.count {
            return self.max;
        }
        let Some(first) = self.first_bucket else {
            return *self.cells.clone().select_nth_unstable(rank as usize - 1).1;
        };
        let mut seen = 0;
        let before = self.cells.iter().take_while(|count| {
            seen += **count;
            seen < rank
        });
        middle_of(first + before.count()).min(self.max)
    }

    /// How many values exceed `limit`. Those in its own bucket do not count.
    pub fn count_above(&self, limit: u64) -> u64 {
        match self.first_bucket {
            Some(first) => {
                self.cells.iter().skip((bucket_of(limit) + 1).saturating_sub(first)).sum()
            }
            None => self.cells.iter().filter(|value| **value > limit).count() as u64,
        }
    }

    #[inline(never)]
    fn grow_for(&mut self, value: u64) {
        if self.first_bucket.is_some() {
            return self.add_to_bucket(value);
        }
        self.cells.push(value);
        if self.cells.len() == MAX_LISTED {
            std::mem::take(&mut self.cells).into_iter().for_each(|value| self.add_to_bucket(value));
        }
    }

    fn add_to_bucket(&mut self, value: u64) {
        let bucket = bucket_of(value);
        // Growing by whole powers of two spares most of the moves.
        let lowest = bucket >> PRECISION_BITS << PRECISION_BITS;
        let first = self.first_bucket.get_or_insert(lowest);
        if lowest < *first {
            self.cells.splice(0..0, std::iter::repeat_n(0, *first - lowest));
            *first = lowest;
        }
        let place = bucket - *first;
        if place >= self.cells.len() {
            self.cells.resize((place + 1).next_multiple_of(1 << PRECISION_BITS), 0);
        }
        self.cells[place] += 1;
    }
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    ((shift as usize) << PRECISION_BITS) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << PRECISION_BITS)) as u64) << shift;
    lowest + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn quantiles_are_within_half_a_percent(
            mut values in prop::collection::vec((any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), 1..2000),
        ) {
            let mut histogram = Histogram::default();
            values.iter().for_each(|value| histogram.add(*value));
            values.sort_unstable();
            for fraction in [0.0, 0.01, 0.5, 0.99, 1.0] {
                let exact = values[((fraction * values.len() as f64).ceil() as usize).max(1) - 1];
                prop_assert!(histogram.quantile(fraction).abs_diff(exact) <= exact / 200);
            }
        }
    }
}
