//! Kills, stalls, and peers that misbehave. `docs/security.md` says what must survive them.

mod bad_consumers;
mod bad_descriptors;
mod bad_providers;
mod fuse;
mod link;
#[allow(dead_code, reason = "the forwarder's tests use the rest")]
#[path = "../../../forwarder/tests/forwarder/mock.rs"]
mod mock;
mod numbered;
#[allow(dead_code, reason = "the forwarder's tests use the rest")]
#[path = "../../../forwarder/tests/forwarder/readback.rs"]
mod readback;
mod scene;
mod stress;
mod stress_consumer;

/// SplitMix64, so that a seed means the same in every version.
struct Random(u64);

impl Random {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.word() as u8).collect()
    }
}
