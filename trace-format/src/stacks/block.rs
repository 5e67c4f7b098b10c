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

    /// How many blocks a heap sample stands for.
    pub fn blocks(&self) -> f64 {
        self.block.as_ref().map_or(0.0, |block| self.weight as f64 / block.size.max(1) as f64)
    }
}

/// The blocks that have been allocated and not freed.
#[derive(Default)]
pub struct LiveBlocks(FxHashMap<(u64, u64), Sample>);

impl LiveBlocks {
    /// Takes the next sample of any kind. For a free, it returns the block's earlier sample.
    pub fn apply(&mut self, sample: &Sample) -> Option<Sample> {
        let block = sample.block.as_ref()?;
        let key = (block.id, sample.time_ns.wrapping_sub(block.age_ns));
        if sample.kind == Kind::Free {
            return self.0.remove(&key);
        }
        self.0.insert(key, sample.clone());
        None
    }

    /// Forgets the blocks of a process that has ended.
    pub fn forget_process(&mut self, pid: u64) {
        self.0.retain(|_, sample| u64::from(sample.pid) != pid);
    }

    /// A [`Kind::Retained`] sample for each block, for a file that begins at `time_ns`.
    pub fn retained_at(&self, time_ns: u64) -> impl Iterator<Item = Sample> {
        self.0.values().map(move |sample| sample.of_same_block(Kind::Retained, time_ns))
    }
}
