//! Each function's share of the CPU samples.

use crate::report::contents::FunctionSummary;
use crate::stacks::{StackCounts, file_name, function_of};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Frame, Stack};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
struct FunctionSums {
    self_samples: u64,
    total_samples: u64,
    /// The number of the last stack that added to this function, so that recursion counts once.
    last_stack: u64,
}

#[derive(Default)]
pub(super) struct Functions {
    stack_counts: StackCounts,
    /// Places in `sums`, by function and module.
    places: FxHashMap<(String, String), usize>,
    sums: Vec<FunctionSums>,
    stacks_counted: u64,
    cut_stacks: BTreeMap<String, u64>,
}

impl Functions {
    pub fn add(&mut self, stack: Stack) {
        self.stack_counts.add(0, stack);
        if self.stack_counts.is_full() {
            self.count_stacks();
        }
    }

    /// Each function, and the samples whose stacks are cut, by cause.
    pub fn finish(mut self) -> (Vec<FunctionSummary>, BTreeMap<String, u64>) {
        self.count_stacks();
        let summaries = self.places.into_iter().map(|((function, module), place)| {
            let FunctionSums { self_samples, total_samples, .. } = self.sums[place];
            FunctionSummary { function, module, self_samples, total_samples }
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by_cached_key(|one| {
            (Reverse((one.self_samples, one.total_samples)), one.function.clone())
        });
        (summaries, self.cut_stacks)
    }

    fn count_stacks(&mut self) {
        // Stacks share their frames, so each is looked up by name only once.
        let mut known = FxHashMap::default();
        for (_, stack, count) in self.stack_counts.take() {
            self.stacks_counted += 1;
            if let Some(root) = stack.first()
                && root.function.starts_with(CUT_STACK_PREFIX)
            {
                *self.cut_stacks.entry(root.function.clone()).or_default() += count;
            }
            for (depth, frame) in stack.iter().enumerate() {
                let place = *known.entry(Arc::as_ptr(frame)).or_insert_with(|| self.place(frame));
                let sums = &mut self.sums[place];
                if sums.last_stack != self.stacks_counted {
                    sums.last_stack = self.stacks_counted;
                    sums.total_samples += count;
                }
                if depth + 1 == stack.len() {
                    sums.self_samples += count;
                }
            }
        }
    }

    fn place(&mut self, frame: &Frame) -> usize {
        let key = (function_of(frame).into_owned(), file_name(&frame.module.path).to_owned());
        *self.places.entry(key).or_insert_with(|| {
            self.sums.push(FunctionSums::default());
            self.sums.len() - 1
        })
    }
}
