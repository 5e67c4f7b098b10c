//! A profile as a flame graph, both whole and folded as the report's call trees are.

use crate::convert::{IDLE_FRAME, Profile, SPANS_PROFILE};
use crate::report::profiles::{Role, fold, short_names};
use fxtrace_format::stacks;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// No page shows more frames of one tree.
pub const MAX_FLAME_FRAMES: usize = 30_000;

/// One profile. Its weights are those of `convert`, before CPU time is counted in samples.
#[derive(Debug)]
pub struct FlameGraph {
    /// As `--profile` has it, or `spans`.
    pub name: &'static str,
    /// What the weights count.
    pub unit: &'static str,
    /// The functions, and the processes and remarks that stand among them.
    pub functions: Vec<FlameFunction>,
    /// The place in `functions` of the user's function that weighs most, with the other code that it calls.
    pub heaviest_own: Option<usize>,
    /// With every frame.
    pub whole: FlameTree,
    /// Without the frames of runtimes and libraries that only pass calls on. Spans have none of those.
    pub folded: Option<FlameTree>,
}

/// What a frame of a [`FlameGraph`] stands for.
#[derive(Debug)]
pub struct FlameFunction {
    /// Its name.
    pub name: String,
    /// A shorter name, which no other has.
    pub short_name: String,
    /// Whether it is in the user's own code.
    pub is_own: bool,
    /// Whether it is the frame above a process's idle waits.
    pub is_idle: bool,
}

/// Frames, each after its caller.
#[derive(Debug, Default)]
pub struct FlameTree(Vec<Frame>);

#[derive(Clone, Copy, Debug)]
struct Frame {
    caller: Option<usize>,
    function: u32,
    weight: u64,
    is_idle: bool,
}

impl FlameGraph {
    pub(super) fn new(name: &'static str, profile: &Profile) -> Self {
        let (mut names, mut roles, mut numbers) = (Vec::new(), Vec::new(), FxHashMap::default());
        // A profile has a frame for each line of a function.
        let number = |frame: &stacks::Frame| {
            *numbers.entry(frame.function.clone()).or_insert_with(|| {
                names.push(frame.function.clone());
                roles.push(Role::of(frame));
                names.len() as u32 - 1
            })
        };
        let function_of: Vec<_> = profile.frames.iter().map(number).collect();
        let (idle, has_stacks) = (numbers.get(IDLE_FRAME).copied(), name != SPANS_PROFILE);
        let (mut whole, mut folded, mut path) =
            (TreeBuilder::default(), TreeBuilder::default(), Vec::new());
        let mut own_weights = vec![0; names.len()];
        for (leaf, own) in profile.leaves() {
            let mut stack: Vec<_> = profile.path(leaf).map(|frame| function_of[frame]).collect();
            stack.reverse();
            whole.add(&stack, own.weight, idle);
            if let Some((process, stack)) = stack.split_first().filter(|_| has_stacks) {
                if let Some(innermost) = stack.iter().rfind(|it| roles[**it as usize] == Role::User)
                {
                    own_weights[*innermost as usize] += u128::from(own.weight);
                }
                path.splice(.., [*process]);
                fold(stack, &roles, &mut path);
                folded.add(&path, own.weight, idle);
            }
        }
        let heaviest_own =
            (0..names.len()).filter(|at| own_weights[*at] > 0).max_by_key(|at| own_weights[*at]);
        let short = short_names(&names.iter().map(String::as_str).collect::<Vec<_>>());
        // The names of processes, spans and remarks are no code's, and stay whole.
        let mut is_code = vec![false; names.len()];
        for (frame, function) in profile.frames.iter().zip(function_of) {
            is_code[function as usize] |= !frame.module.path.is_empty();
        }
        let functions = names.into_iter().zip(short).enumerate().map(|(at, (name, short_name))| {
            FlameFunction {
                is_own: roles[at] == Role::User || !has_stacks,
                is_idle: name == IDLE_FRAME && has_stacks,
                short_name: if is_code[at] { short_name } else { name.clone() },
                name,
            }
        });
        let (functions, unit) = (functions.collect(), profile.measure.unit().name());
        Self {
            name,
            unit,
            functions,
            heaviest_own,
            whole: whole.finish(),
            folded: has_stacks.then(|| folded.finish()),
        }
    }
}

#[derive(Default)]
struct TreeBuilder {
    frames: Vec<Frame>,
    places: FxHashMap<(Option<usize>, u32), usize>,
    /// The weights of the busy stacks, and of the idle ones.
    totals: [f64; 2],
}

impl TreeBuilder {
    fn add(&mut self, stack: &[u32], weight: u64, idle: Option<u32>) {
        let (mut caller, mut is_idle) = (None, false);
        for &function in stack {
            is_idle |= caller.is_some() && Some(function) == idle;
            let at = *self.places.entry((caller, function)).or_insert_with(|| {
                self.frames.push(Frame { caller, function, weight: 0, is_idle });
                self.frames.len() - 1
            });
            self.frames[at].weight = self.frames[at].weight.saturating_add(weight);
            caller = Some(at);
        }
        self.totals[usize::from(is_idle)] += weight as f64;
    }

    /// Keeps the widest frames. Idle threads can outweigh all else many times, so their frames count for less.
    fn finish(self) -> FlameTree {
        let idle_scale = (self.totals[0] / self.totals[1].max(1.0)).min(1.0);
        let width =
            |frame: &Frame| frame.weight as f64 * if frame.is_idle { idle_scale } else { 1.0 };
        let mut order: Vec<_> = (0..self.frames.len()).collect();
        order.sort_by_key(|at| Reverse(width(&self.frames[*at]).to_bits()));
        order.truncate(MAX_FLAME_FRAMES);
        let places: FxHashMap<_, _> = order.iter().copied().zip(0..).collect();
        let kept = order.iter().map(|at| self.frames[*at]);
        FlameTree(
            kept.map(|frame| Frame { caller: frame.caller.map(|it| places[&it]), ..frame })
                .collect(),
        )
    }
}

impl FlameTree {
    /// The `most` widest frames in preorder: each one's depth, its place among the graph's functions, and
    /// its weight with all that it calls.
    pub fn widest(&self, most: usize) -> Vec<(usize, usize, u64)> {
        let frames = &self.0[..self.0.len().min(most)];
        let (mut callees, mut pending) = (vec![Vec::new(); frames.len()], Vec::new());
        for (at, frame) in frames.iter().enumerate() {
            match frame.caller {
                Some(caller) => callees[caller].push(at),
                None => pending.push((at, 0)),
            }
        }
        let mut listed = Vec::with_capacity(frames.len());
        while let Some((at, depth)) = pending.pop() {
            listed.push((depth, frames[at].function as usize, frames[at].weight));
            pending.extend(callees[at].iter().map(|callee| (*callee, depth + 1)));
        }
        listed
    }
}
