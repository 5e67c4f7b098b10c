//! Adds up the stacks of one profile.

use super::call_paths::{CallPaths, Node};
use super::call_tree::{MIN_FRACTION, Row, pruned};
use super::contents::{Call, FunctionSummary, ProcessWeight, ProfileSummary, ThreadWeight};
use super::plumbing::{Role, fold, owning_function};
use super::short_names::short_names;
use crate::functions::FunctionTable;
use crate::processes::ProcessTable;
use crate::stacks::Amount;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Frame, Unit};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Default)]
struct FunctionSums {
    own: Amount,
    total: Amount,
    /// The number of the last stack that added to this function, so that recursion counts once.
    last_stack: u64,
}

#[derive(Default)]
pub struct ProfileSums {
    table: FunctionTable,
    /// These two are by the function's number in `table`.
    functions: Vec<FunctionSums>,
    roles: Vec<Role>,
    stacks: u64,
    threads: FxHashMap<Thread, Amount>,
    /// Each path starts with a number for its program.
    paths: CallPaths,
    path: Vec<u32>,
}

impl ProfileSums {
    /// The number by which [`Self::add_stack`] knows the frame's function.
    pub fn number(&mut self, frame: &Frame) -> u32 {
        let function = self.table.number(frame);
        if function == self.functions.len() {
            self.functions.push(FunctionSums::default());
            self.roles.push(Role::of(frame));
        }
        function as u32
    }

    #[inline]
    pub fn add_to_thread(&mut self, thread: Thread, amount: Amount) {
        *self.threads.entry(thread).or_default() += amount;
    }

    /// `stack` starts at its root.
    pub fn add_stack(&mut self, program: u32, stack: &[u32], amount: Amount) {
        self.stacks += 1;
        for function in stack {
            let sums = &mut self.functions[*function as usize];
            if std::mem::replace(&mut sums.last_stack, self.stacks) != self.stacks {
                sums.total += amount;
            }
        }
        if let Some(function) = owning_function(stack, &self.roles) {
            self.functions[function as usize].own += amount;
        }
        self.path.clear();
        self.path.push(program);
        fold(stack, &self.roles, &mut self.path);
        let ends_in_leaf = self.path[1..].last() == stack.last();
        self.paths.add(&self.path, amount.weight, if ends_in_leaf { amount.weight } else { 0 });
    }

    /// The profile, with a call tree of at most `call_rows`, and its functions by falling self weight.
    pub fn finish(
        mut self,
        (kind, unit): (&'static str, Unit),
        call_rows: usize,
        process_table: &ProcessTable,
        program_name: impl Fn(u32) -> String,
    ) -> (ProfileSummary, Vec<FunctionSummary>) {
        let mut total = Amount::default();
        self.threads.values().for_each(|amount| total += *amount);
        let names: Vec<_> = (0..self.functions.len()).map(|it| self.table.name(it)).collect();
        let short = short_names(&names);

        let nodes = self.paths.tree((total.weight / MIN_FRACTION).max(1));
        // The step of a root is a program.
        let role = |node: &Node| {
            if node.depth == 0 { Role::Remark } else { self.roles[node.step as usize] }
        };
        let calls = pruned(&nodes, call_rows, role).into_iter().map(|Row { node, skipped }| {
            let function = node.step as usize;
            let name = match node.depth {
                0 => program_name(node.step),
                // A label is the name, and for some functions their library.
                _ => short[function].clone() + &self.table.label(function)[names[function].len()..],
            };
            Call {
                depth: node.depth,
                name,
                total_weight: node.weight,
                self_weight: node.own_weight,
                skipped,
            }
        });
        let calls = calls.collect();

        let numbered = self.functions.iter().zip(short).enumerate();
        let used = numbered.filter(|(_, (sums, _))| sums.total != Amount::default());
        let functions = used.map(|(function, (sums, short_name))| FunctionSummary {
            function: names[function].to_owned(),
            short_name,
            module: self.table.binary_label(function),
            kind,
            self_samples: sums.own.samples,
            total_samples: sums.total.samples,
            self_weight: sums.own.weight,
            total_weight: sums.total.weight,
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_unstable_by(|one, other| {
            let weights = |it: &FunctionSummary| (it.self_weight, it.total_weight);
            let by_name = || (&one.function, &one.module).cmp(&(&other.function, &other.module));
            weights(other).cmp(&weights(one)).then_with(by_name)
        });
        let (processes, threads) = by_place(self.threads, process_table);
        let (unit, Amount { samples, weight }, details) = (unit.name(), total, Vec::new());
        (
            ProfileSummary { kind, unit, samples, weight, processes, threads, calls, details },
            functions,
        )
    }
}

fn by_place(
    threads: FxHashMap<Thread, Amount>,
    table: &ProcessTable,
) -> (Vec<ProcessWeight>, Vec<ThreadWeight>) {
    let mut threads: Vec<_> = threads.into_iter().collect();
    threads.sort_unstable_by_key(|(thread, amount)| (Reverse(amount.weight), *thread));
    let mut by_name = BTreeMap::<String, (Vec<u64>, Amount)>::new();
    for (thread, amount) in &threads {
        let (pids, sum) = by_name.entry(table.process_label(thread.pid)).or_default();
        pids.push(thread.pid);
        *sum += *amount;
    }
    let processes = by_name.into_iter().map(|(process, (mut pids, Amount { samples, weight }))| {
        pids.sort_unstable();
        pids.dedup();
        let pids = pids.into_iter().map(|pid| table.kernel_id(pid)).collect();
        ProcessWeight { process, pids, samples, weight }
    });
    let mut processes: Vec<_> = processes.collect();
    processes.sort_by_key(|process| Reverse(process.weight));
    let threads = threads.into_iter().map(|(thread, Amount { samples, weight })| ThreadWeight {
        place: table.place(thread),
        samples,
        weight,
    });
    (processes, threads.collect())
}
