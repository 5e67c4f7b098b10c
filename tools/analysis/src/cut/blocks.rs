//! Keeps the live heap whole in a cut: a block from before the window is retained at its start.

use crate::rewriter::Rewriter;
use fxtrace_format::stacks::{Kind, LiveBlocks, Sample};
use std::ops::RangeInclusive;

/// The blocks that were live before the window, and have not been written.
#[derive(Default)]
pub(super) struct EarlierBlocks(LiveBlocks);

impl EarlierBlocks {
    pub fn add(&mut self, sample: &Sample, window: &RangeInclusive<u64>, out: &mut Rewriter) {
        if sample.time_ns < *window.start() {
            self.0.apply(sample);
        } else if sample.time_ns <= *window.end() {
            if let Some(earlier) = self.0.remove(sample) {
                out.sample(&earlier.of_same_block(Kind::Retained, *window.start()));
            }
            out.sample(sample);
        }
    }

    /// For a program that ended before the window.
    pub fn forget_program(&mut self, pid: u64, time_ns: u64) {
        self.0.forget_program(pid, time_ns);
    }

    pub fn finish(self, window: &RangeInclusive<u64>, out: &mut Rewriter) {
        self.0.retained_at(*window.start()).for_each(|sample| out.sample(&sample));
    }
}
