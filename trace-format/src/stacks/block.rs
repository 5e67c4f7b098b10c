//! Sampled heap blocks, and which of them are live.
//!
//! A block has one [`Kind::Alloc`] sample, and later perhaps one [`Kind::Free`]. A file that begins
//! after the allocation has a [`Kind::Retained`] sample in its place. All three have the allocation's
//! thread, stack and weight, and a file never has a free before its block.

use super::kind::Kind;
use super::sample::Sample;
use rustc_hash::FxHashMap;

/// The details of a heap sample. Its weight divided by its size is the number of blocks that it stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Tells the block from the others that were allocated at the same moment.
    pub id: u64,
    /// The bytes that the program asked for.
    pub size: u64,
    /// How long before the sample the block was allocated.
    pub age_ns: u64,
    /// For a free: records were lost, so the block may still be live, or may have been freed earlier.
    pub is_unknown: bool,
}

impl Sample {
    /// A later sample of this sample's block.
    pub fn of_same_block(&self, kind: Kind, time_ns: u64) -> Self {
        let mut later = Self { kind, time_ns: time_ns.max(self.time_ns), ..self.clone() };
        if let Some(block) = &mut later.block {
            block.age_ns = block.age_ns.saturating_add(later.time_ns - self.time_ns);
        }
        later
    }

    /// The free that ends this sample's block because its real free may have been lost.
    pub fn unknown_free(&self, time_ns: u64) -> Self {
        let mut free = self.of_same_block(Kind::Free, time_ns);
        free.block.iter_mut().for_each(|block| block.is_unknown = true);
        free
    }

    /// When a heap sample's block was allocated. For any other sample, its time.
    pub fn allocated_ns(&self) -> u64 {
        self.time_ns.wrapping_sub(self.block.as_ref().map_or(0, |block| block.age_ns))
    }

    /// How many blocks a heap sample stands for.
    pub fn blocks(&self) -> f64 {
        self.block.as_ref().map_or(0.0, |block| self.weight as f64 / block.size.max(1) as f64)
    }
}

/// The blocks that have been allocated and not freed.
#[derive(Clone, Default)]
pub struct LiveBlocks {
    /// By id and time of allocation.
    blocks: FxHashMap<(u64, u64), Sample>,
    /// By pid: when a program ended whose blocks are still among those.
    ended_ns: FxHashMap<u64, u64>,
}

fn key_of(sample: &Sample) -> Option<(u64, u64)> {
    Some((sample.block.as_ref()?.id, sample.allocated_ns()))
}

fn outlives(sample: &Sample, ended_ns: &FxHashMap<u64, u64>) -> bool {
    ended_ns.get(&sample.pid.into()).is_none_or(|ended_ns| sample.allocated_ns() > *ended_ns)
}

impl LiveBlocks {
    /// Takes the next sample of any kind. For a free, it returns the block's earlier sample.
    pub fn apply(&mut self, sample: &Sample) -> Option<Sample> {
        let key = key_of(sample)?;
        if sample.kind == Kind::Free {
            return self.blocks.remove(&key);
        }
        self.blocks.insert(key, sample.clone());
        None
    }

    /// Takes out the block of `sample`, and returns its earlier sample.
    pub fn remove(&mut self, sample: &Sample) -> Option<Sample> {
        self.blocks.remove(&key_of(sample)?)
    }

    /// Forgets the blocks of a program that ended at `time_ns`. After an `exec` its pid may have later ones.
    pub fn forget_program(&mut self, pid: u64, time_ns: u64) {
        self.ended_ns.insert(pid, time_ns);
        // A sweep takes as long as there are blocks, so many short processes share one.
        if self.ended_ns.len() > self.blocks.len().isqrt() {
            let ended_ns = std::mem::take(&mut self.ended_ns);
            self.blocks.retain(|_, sample| outlives(sample, &ended_ns));
        }
    }

    /// Each block's sample.
    pub fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.blocks.values().filter(|sample| outlives(sample, &self.ended_ns))
    }

    /// A [`Kind::Retained`] sample for each block, for a file that begins at `time_ns`.
    pub fn retained_at(&self, time_ns: u64) -> impl Iterator<Item = Sample> {
        self.iter().map(move |sample| sample.of_same_block(Kind::Retained, time_ns))
    }
}
