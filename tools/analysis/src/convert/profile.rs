//! A call tree, of a trace's samples or of its spans.

use super::measure::Measure;
use crate::stacks::Amount;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Frame, Unit};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

pub(crate) struct Node {
    /// The caller's node, which stands earlier in the list. A process's node has no parent.
    pub parent: Option<usize>,
    pub frame: usize,
    /// The samples, or the time, in this frame's own code.
    pub own: Amount,
}

/// Each root is a process, whose frame holds its name.
pub(crate) struct Profile {
    pub measure: Measure,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub total: Amount,
    /// By node: how many heap blocks its own bytes are.
    pub blocks: FxHashMap<usize, f64>,
    /// If threads are kept apart: the thread of each node directly below a process.
    pub threads: FxHashMap<usize, Thread>,
}

impl Profile {
    /// The frames from `node` up to its process.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        self.ancestry(node).map(|node| self.nodes[node].frame)
    }

    /// The same without the frames of the thread and the process.
    pub fn functions(&self, node: usize) -> impl Iterator<Item = usize> {
        let has_threads = !self.threads.is_empty();
        let is_function = move |node: &&Node| {
            node.parent.is_some_and(|parent| !has_threads || self.nodes[parent].parent.is_some())
        };
        self.ancestry(node)
            .map(|node| &self.nodes[node])
            .take_while(is_function)
            .map(|node| node.frame)
    }

    /// The thread that `node` is below, if threads are kept apart.
    pub fn thread(&self, node: usize) -> Option<Thread> {
        let below_process =
            self.ancestry(node).take_while(|node| self.nodes[*node].parent.is_some());
        self.threads.get(&below_process.last()?).copied()
    }

    /// What a report calls the profile, and the unit of its weights.
    pub fn kind_and_unit(&self) -> (&'static str, Unit) {
        let kind = match self.measure {
            Measure::Samples(kind) => kind.name(),
            Measure::Spans => "span",
            measure => measure.name(),
        };
        (kind, self.measure.unit())
    }

    fn ancestry(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
    }

    /// Each node that has weight of its own, with that weight.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, Amount)> {
        self.nodes.iter().map(|node| node.own).enumerate().filter(|(_, own)| own.weight > 0)
    }

    /// The weight of an average sample.
    pub fn period(&self) -> u64 {
        (self.total.weight / self.total.samples.max(1)).max(1)
    }

    /// What folded stacks and flame graphs show for `weight`. CPU samples can differ in weight, so
    /// they are counted in average samples, which keeps each stack's share of the time.
    pub fn shown(&self, weight: u64) -> u64 {
        match self.measure.counts_samples() {
            true => (weight.saturating_add(self.period() / 2) / self.period()).max(weight.min(1)),
            false => weight,
        }
    }

    pub fn write_folded(
        &self,
        printable: fn(&str) -> String,
        output: &mut impl Write,
    ) -> io::Result<()> {
        self.folded_stacks(printable).try_for_each(|(node, stack)| {
            writeln!(output, "{stack} {}", self.shown(self.nodes[node].own.weight))
        })
    }

    /// Each of the [`Self::leaves`], with its stack as folded stacks have it.
    pub fn folded_stacks(
        &self,
        printable: fn(&str) -> String,
    ) -> impl Iterator<Item = (usize, String)> {
        // The format has no escapes, so a name's own semicolons become full-width ones.
        let label = |frame: &Frame| printable(&frame.function).replace(';', "\u{ff1b}");
        let labels: Vec<_> = self.frames.iter().map(label).collect();
        self.leaves().map(move |(node, _)| {
            let mut stack: Vec<_> = self.path(node).map(|frame| labels[frame].as_str()).collect();
            stack.reverse();
            (node, stack.join(";"))
        })
    }
}
