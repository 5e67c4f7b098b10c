//! How far a tail wanders within one trace.
//!
//! Slow instances come in bursts, so a tail varies more between runs than independent instances would.
//! The tails of a trace's own stretches show by how much.

use crate::histogram::Histogram;

const STRETCH_INSTANCES: u32 = 400;
/// The 99th percentile of a stretch is the last of its longest few.
const LONGEST: usize = STRETCH_INSTANCES as usize / 100 + 1;
/// A few stretches, such as those of a start-up, may be worse than any that count.
const WORST_FRACTION: f64 = 0.9;
const MIN_STRETCHES: u64 = 10;

#[derive(Default)]
pub(super) struct Stretches {
    instances: u32,
    /// Of the current stretch, shortest first.
    longest_ns: [u64; LONGEST],
    tails: Histogram,
}

impl Stretches {
    #[inline(never)]
    pub fn add(&mut self, duration_ns: u64) {
        if duration_ns > self.longest_ns[0] {
            self.longest_ns[0] = duration_ns;
            self.longest_ns.sort_unstable();
        }
        self.instances += 1;
        if self.instances == STRETCH_INSTANCES {
            self.tails.add(self.longest_ns[0]);
            (self.instances, self.longest_ns) = Default::default();
        }
    }

    /// The 99th percentile of a bad stretch, if there are enough to tell.
    pub fn worst_p99_ns(&self) -> Option<u64> {
        (self.tails.count() >= MIN_STRETCHES).then(|| self.tails.quantile(WORST_FRACTION))
    }
}
