//! The profile of each kind of sample.

use super::programs::{Program, Programs};
use crate::processes::ProcessTable;
use crate::report::profiles::{FunctionSummary, ProfileSummary, ProfileSums};
use crate::stacks::{Amount, StackCounts};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Kind, Kinds, Sample};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Functions {
    stack_counts: StackCounts<(Kind, Program)>,
    profiles: BTreeMap<Kind, ProfileSums>,
    /// The CPU samples whose stacks are cut, by cause.
    pub cut_stacks: BTreeMap<String, u64>,
}

impl Functions {
    pub fn add(&mut self, sample: Sample, program: Program) {
        let amount = Amount::of(&sample);
        self.profiles.entry(sample.kind).or_default().add_to_thread(sample.thread(), amount);
        self.stack_counts.add((sample.kind, program), sample.stack, amount);
        if self.stack_counts.is_full() {
            self.count_stacks();
        }
    }

    /// Each profile, and the functions of them all.
    pub fn finish(
        &mut self,
        call_rows: usize,
        table: &ProcessTable,
        programs: &Programs,
    ) -> (Vec<ProfileSummary>, Vec<FunctionSummary>) {
        self.count_stacks();
        let (mut profiles, mut all_functions) = (Vec::new(), Vec::new());
        for (kind, sums) in std::mem::take(&mut self.profiles) {
            let name = |program| programs.name(Program(program)).unwrap_or_default();
            let (profile, functions) =
                sums.finish((kind.name(), kind.unit()), call_rows, table, name);
            profiles.push(profile);
            all_functions.extend(functions);
        }
        (profiles, all_functions)
    }

    fn count_stacks(&mut self) {
        // Stacks share their frames, so each frame is looked up by name only once.
        let (mut numbers, mut functions) = (BTreeMap::<Kind, FxHashMap<_, _>>::new(), Vec::new());
        for ((kind, program), stack, amount) in self.stack_counts.take() {
            if let Some(root) = stack.first()
                && root.function.starts_with(CUT_STACK_PREFIX)
                && Kinds::ON_CPU.contains(kind)
            {
                *self.cut_stacks.entry(root.function.clone()).or_default() += amount.samples;
            }
            let (sums, numbers) =
                (self.profiles.entry(kind).or_default(), numbers.entry(kind).or_default());
            functions.clear();
            functions.extend(stack.iter().map(|frame| {
                *numbers.entry(Arc::as_ptr(frame)).or_insert_with(|| sums.number(frame))
            }));
            sums.add_stack(program.0, &functions, amount);
        }
    }
}
