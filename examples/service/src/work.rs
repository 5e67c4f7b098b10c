//! Stands in for real computation.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[inline(never)]
pub fn spin(duration: Duration) -> u64 {
    let (started, mut state) = (Instant::now(), 1u64);
    while started.elapsed() < duration {
        for _ in 0..2000 {
            state = black_box(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
        }
    }
    state
}
