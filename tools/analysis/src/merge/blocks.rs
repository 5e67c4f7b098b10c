//! Joins the heap samples of one machine's parts.
//!
//! Each part begins with the blocks that were live. A block that an earlier part left live, and that the
//! next part of its process lacks, was freed between the two, and must not pass for a leak.

use fxtrace_format::stacks::{Kind, LiveBlocks, Sample};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct BlockJoiner {
    /// The blocks that are live in the output.
    live: LiveBlocks,
    /// Those of earlier parts that this part has not mentioned.
    inherited: LiveBlocks,
    /// By pid: the time of the last heap sample of earlier parts, and of this part's first and last.
    covered_ns: FxHashMap<u32, u64>,
    seen_ns: FxHashMap<u32, (u64, u64)>,
}

impl BlockJoiner {
    /// Whether the output needs `sample`, which `is_repeat` if an earlier part had the very same.
    pub fn admit(&mut self, sample: &Sample, is_repeat: bool) -> bool {
        let (first, last) = self.seen_ns.entry(sample.pid).or_insert((u64::MAX, 0));
        (*first, *last) = (sample.time_ns.min(*first), sample.time_ns.max(*last));
        let is_inherited = self.inherited.remove(sample).is_some();
        let is_covered = self.covered_ns.get(&sample.pid).is_some_and(|it| sample.time_ns <= *it);
        match sample.kind {
            Kind::Free => self.live.remove(sample).is_some(),
            Kind::Retained if is_covered => false,
            _ => !is_inherited && !is_repeat && self.live.apply(sample).is_none(),
        }
    }

    /// Ends a part. Returns a free for each block that was gone before it.
    pub fn end_part(&mut self) -> Vec<Sample> {
        let gone = self.inherited.iter().filter_map(|sample| {
            let (first_ns, _) = self.seen_ns.get(&sample.pid)?;
            (sample.allocated_ns() < *first_ns).then(|| sample.unknown_free(*first_ns))
        });
        let frees: Vec<_> = gone.collect();
        frees.iter().for_each(|free| _ = self.live.remove(free));
        for (pid, (_, last_ns)) in self.seen_ns.drain() {
            let covered_ns = self.covered_ns.entry(pid).or_default();
            *covered_ns = last_ns.max(*covered_ns);
        }
        self.inherited = self.live.clone();
        frees
    }
}
