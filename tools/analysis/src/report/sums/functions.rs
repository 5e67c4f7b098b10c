//! Each function's share of the samples of each kind.

use crate::functions::FunctionTable;
use crate::report::contents::FunctionSummary;
use crate::stacks::{Amount, StackCounts};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Kind, Kinds, Sample};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
struct FunctionSums {
    own: Amount,
    total: Amount,
    /// The number of the last stack that added to this function, so that recursion counts once.
    last_stack: u64,
}

#[derive(Default)]
pub(super) struct Functions {
    stack_counts: StackCounts<Kind>,
    table: FunctionTable,
    /// By the function's number in `table`.
    sums: BTreeMap<Kind, Vec<FunctionSums>>,
    stacks_counted: u64,
    cut_stacks: BTreeMap<String, u64>,
}

impl Functions {
    pub fn add(&mut self, sample: Sample) {
        let amount = Amount::of(&sample);
        self.stack_counts.add(sample.kind, sample.stack, amount);
        if self.stack_counts.is_full() {
            self.count_stacks();
        }
    }

    /// Each function, and the CPU samples whose stacks are cut, by cause.
    pub fn finish(mut self) -> (Vec<FunctionSummary>, BTreeMap<String, u64>) {
        self.count_stacks();
        let mut summaries = Vec::new();
        for (kind, sums) in self.sums {
            let used = sums.iter().enumerate().filter(|(_, sums)| sums.total.samples > 0);
            summaries.extend(used.map(|(function, sums)| FunctionSummary {
                function: self.table.name(function).to_owned(),
                module: self.table.binary_label(function),
                kind: kind.name(),
                self_samples: sums.own.samples,
                total_samples: sums.total.samples,
                self_weight: sums.own.weight,
                total_weight: sums.total.weight,
            }));
        }
        summaries.sort_by_cached_key(|one| {
            let weights = Reverse((one.self_weight, one.total_weight));
            (one.kind, weights, one.function.clone(), one.module.clone())
        });
        (summaries, self.cut_stacks)
    }

    fn count_stacks(&mut self) {
        // Stacks share their frames, so each frame is looked up by name only once.
        let mut numbers = FxHashMap::default();
        for (kind, stack, amount) in self.stack_counts.take() {
            self.stacks_counted += 1;
            if let Some(root) = stack.first()
                && root.function.starts_with(CUT_STACK_PREFIX)
                && Kinds::ON_CPU.contains(kind)
            {
                *self.cut_stacks.entry(root.function.clone()).or_default() += amount.samples;
            }
            let of_kind = self.sums.entry(kind).or_default();
            for (depth, frame) in stack.iter().enumerate() {
                let function =
                    *numbers.entry(Arc::as_ptr(frame)).or_insert_with(|| self.table.number(frame));
                if function >= of_kind.len() {
                    of_kind.resize_with(function + 1, FunctionSums::default);
                }
                let sums = &mut of_kind[function];
                if sums.last_stack != self.stacks_counted {
                    sums.last_stack = self.stacks_counted;
                    sums.total += amount;
                }
                if depth + 1 == stack.len() {
                    sums.own += amount;
                }
            }
        }
    }
}
