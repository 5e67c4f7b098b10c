//! The heap's line in the summary.

use bytesize::ByteSize;
use fxtrace_format::stacks::{Kind, Sample};

#[derive(Clone, Copy, Debug, Default)]
pub struct HeapTotals {
    samples: u64,
    allocated: u64,
    freed: u64,
    /// The part of `freed` whose frees may have been lost.
    unknown: u64,
}

impl HeapTotals {
    pub fn add(&mut self, sample: &Sample) {
        let add_to = |total: &mut u64| *total = total.saturating_add(sample.weight);
        self.samples += u64::from(sample.kind == Kind::Alloc);
        add_to(if sample.kind == Kind::Alloc { &mut self.allocated } else { &mut self.freed });
        if sample.block.as_ref().is_some_and(|block| block.is_unknown) {
            add_to(&mut self.unknown);
        }
    }

    pub fn line(&self, interval: u64) -> String {
        let [interval, allocated, live, unknown] =
            [interval, self.allocated, self.allocated.saturating_sub(self.freed), self.unknown]
                .map(ByteSize);
        let plural = if self.samples == 1 { "" } else { "s" };
        let line = format!("Heap: {} sample{plural}, one for each {interval}", self.samples);
        match (self.samples, self.unknown) {
            (0, _) => line,
            (_, 0) => format!("{line}; {allocated} allocated, {live} not freed"),
            _ => format!(
                "{line}; {allocated} allocated, {live} not freed, {unknown} unknown because frees were lost"
            ),
        }
    }
}
