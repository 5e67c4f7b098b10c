//! Tells a site whose live bytes keep rising from one that fills once, or that comes and goes.

use super::log::LoggedBlock;
use std::ops::Range;

/// The live bytes are compared at this many even steps. The last step is left out, since a program
/// may free its leaks on its way to an exit.
const STEPS: usize = 10;
/// A vector that doubles rises in few of the steps.
const MIN_RISES: usize = 3;
/// A site whose blocks come and go has a few samples live by chance.
const MIN_SAMPLES: i64 = 8;
/// A vector's own blocks are few, but so large that each is sampled.
const MAX_BLOCKS_OF_SURE_SAMPLE: f32 = 1.1;

/// One site's live heap over the time of one process.
#[derive(Default)]
pub(super) struct History {
    /// At the start of each step.
    bytes: [u64; STEPS],
    samples_gained: i64,
    has_unsure_samples: bool,
}

fn step_ns(time: &Range<u64>) -> u64 {
    (time.end - time.start) / STEPS as u64
}

impl History {
    pub fn add(&mut self, block: &LoggedBlock, time: &Range<u64>) {
        let is_live = |step: usize| block.is_live_at(time.start + step as u64 * step_ns(time));
        for step in (0..STEPS).filter(|step| is_live(*step)) {
            self.bytes[step] = self.bytes[step].saturating_add(block.bytes);
        }
        self.samples_gained += i64::from(is_live(STEPS - 1)) - i64::from(is_live(0));
        self.has_unsure_samples |= is_live(STEPS - 1) && block.blocks > MAX_BLOCKS_OF_SURE_SAMPLE;
    }

    /// Bytes a second, if the site never fell far, and rose in both halves of the time.
    pub fn growth(&self, time: &Range<u64>) -> Option<u64> {
        let gain = self.bytes[STEPS - 1].checked_sub(self.bytes[0])?;
        let steps = || self.bytes.windows(2).map(|pair| (pair[0], pair[1]));
        let has_risen = |(from, to): &(u64, u64)| to.saturating_sub(*from) > gain / 50;
        let is_growing = steps().all(|(from, to)| from.saturating_sub(to) <= gain / 10)
            && steps().filter(has_risen).count() >= MIN_RISES
            && steps().take(STEPS / 2).any(|step| has_risen(&step))
            && steps().skip(STEPS / 2).any(|step| has_risen(&step))
            && (self.samples_gained >= MIN_SAMPLES || !self.has_unsure_samples);
        is_growing.then(|| (gain as f64 * 1e9 / (step_ns(time) as f64 * (STEPS - 1) as f64)) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_rise_is_growth() {
        let growth = |bytes| {
            History { bytes, samples_gained: 100, has_unsure_samples: true }
                .growth(&(0..10_000_000_000))
        };
        assert_eq!(growth([0, 10, 20, 30, 40, 50, 60, 70, 80, 90]), Some(10));
        assert_eq!(growth([0, 16, 32, 32, 64, 64, 64, 64, 128, 128]), Some(14));
        assert_eq!(
            growth([0, 40, 80, 100, 100, 100, 101, 100, 100, 100]),
            None,
            "a cache that filled"
        );
        assert_eq!(growth([0, 40, 80, 10, 50, 90, 20, 60, 80, 100]), None, "a collected heap");
        assert_eq!(growth([0, 0, 0, 0, 0, 0, 0, 0, 90, 90]), None, "one step");
    }
}
