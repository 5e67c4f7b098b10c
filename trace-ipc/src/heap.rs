//! How a provider reports its heap, as two kinds of [raw stack](crate::raw_stack).
//!
//! Sampling is a Poisson process over the allocated bytes: at a mean *interval*, a block is sampled
//! with the probability that [`chance`] gives. A provider samples at the shortest interval that any
//! recording wants, and each recording keeps the blocks that its own interval would have sampled.

/// A sampled allocation. Its weight is the block's size, and its detail the [`BlockId`]. An owner asks
/// for it with the interval as its setting.
pub const ALLOC_KIND: &str = "alloc";

/// The end of a sampled block, with no stack. Its detail is the [`BlockId`], or [`CAUGHT_UP`].
pub const FREE_KIND: &str = "free";

/// Says that the provider has now reported every free that it could not write before.
pub const CAUGHT_UP: u64 = 0;

/// A part of the file name of the library that is preloaded into unchanged programs.
pub const LIBRARY_NAME: &str = "libfxtrace-heap";

/// The environment variable that tells that library how many seccomp filters the recorder has.
pub const FILTERS_VARIABLE: &str = "FXTRACE_SECCOMP_FILTERS";

/// The probability that a block of `size` bytes is sampled.
pub fn chance(size: u64, interval: u64) -> f64 {
    -(-(size as f64) / interval as f64).exp_m1()
}

/// Names a sampled block within its program. Its top bits are those of an `f32`: the longest interval
/// that would have sampled the block too. So an allocation and its free are kept or skipped alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub u64);

impl BlockId {
    const SERIAL_BITS: u32 = 42;
    /// The bits of the `f32` that do not fit.
    const CUT_BITS: u32 = Self::SERIAL_BITS - 32;

    /// The id of a block that was sampled at `interval`. `uniform` is a random number in (0, 1].
    pub fn new(serial: u64, size: u64, interval: u64, uniform: f64) -> Self {
        // Where in the block its first sampled byte lies, in intervals, given that it has one.
        let first_hit = -(-uniform * chance(size, interval)).ln_1p();
        let longest = (size as f64 / first_hit).clamp(interval as f64, u64::MAX as f64) as f32;
        let rounded_up = u64::from(longest.to_bits() >> Self::CUT_BITS) + 1;
        Self(rounded_up << Self::SERIAL_BITS | (serial % (1 << Self::SERIAL_BITS)))
    }

    /// Whether a recording with this interval takes the block.
    pub fn is_sampled_at(self, interval: u64) -> bool {
        f32::from_bits(((self.0 >> Self::SERIAL_BITS) as u32) << Self::CUT_BITS) >= interval as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_interval_keeps_the_share_that_it_would_have_sampled() {
        const DRAWS: u64 = 100_000;
        for size in [1, 100, 4096, 1 << 20, 1 << 40] {
            let kept = |interval| {
                let id = |nth| BlockId::new(nth, size, 4096, nth as f64 / DRAWS as f64);
                (1..=DRAWS).filter(|nth| id(*nth).is_sampled_at(interval)).count() as f64
            };
            assert_eq!(kept(4096), DRAWS as f64);
            let expected = DRAWS as f64 * chance(size, 1 << 19) / chance(size, 4096);
            assert!((kept(1 << 19) / expected - 1.0).abs() < 0.005, "{size}");
        }
    }
}
