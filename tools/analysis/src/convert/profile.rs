//! A call tree, of a trace's samples or of its spans.

use super::measure::Measure;
use crate::stacks::Amount;
use fxtrace_format::stacks::Frame;
use std::io::{self, Write};

pub(super) struct Node {
    /// The caller's node, which stands earlier in the list. A process's node has no parent.
    pub parent: Option<usize>,
    pub frame: usize,
    /// The samples, or the time, in this frame's own code.
    pub own: Amount,
}

/// Each root is a process, whose frame holds its name.
pub(super) struct Profile {
    pub measure: Measure,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub total: Amount,
}

impl Profile {
    /// The frames from `node` up to its process.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
            .map(|node| self.nodes[node].frame)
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
            true => (weight.saturating_add(self.period() / 2) / self.period()).max(1),
            false => weight,
        }
    }

    pub fn write_folded(
        &self,
        printable: fn(&str) -> String,
        output: &mut impl Write,
    ) -> io::Result<()> {
        // The format has no escapes, so a name's own semicolons become full-width ones.
        let label = |frame: &Frame| printable(&frame.function).replace(';', "\u{ff1b}");
        let labels: Vec<_> = self.frames.iter().map(label).collect();
        self.leaves().try_for_each(|(node, own)| {
            let mut stack: Vec<_> = self.path(node).map(|frame| labels[frame].as_str()).collect();
            stack.reverse();
            writeln!(output, "{} {}", stack.join(";"), self.shown(own.weight))
        })
    }
}
