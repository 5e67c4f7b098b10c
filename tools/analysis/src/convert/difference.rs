//! Lays two profiles over each other.

use super::profile::{Node, Profile};
use crate::error::{Error, Result};
use crate::stacks::Amount;
use fxtrace_format::stacks::Frame;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// The stacks of two profiles.
pub(super) struct Difference {
    /// Each stack weighs the more of its two weights, so that a stack that is gone still shows.
    pub union: Profile,
    /// By node: its own weight in the baseline and in the new profile.
    pub own_weights: Vec<[u64; 2]>,
}

impl Difference {
    pub fn new(baseline: &Profile, new: &Profile) -> Result<Self> {
        if baseline.measure != new.measure {
            let [from, to] = [baseline, new].map(|profile| profile.kind_and_unit().0);
            return Err(Error::Refused(format!(
                "a profile of {to} cannot be compared with one of {from}"
            )));
        }
        let (frames, nodes, threads, blocks) = Default::default();
        let mut union =
            Profile { measure: new.measure, frames, nodes, total: new.total, threads, blocks };
        let (mut own_weights, mut known) = (Vec::new(), FxHashMap::default());
        // A binary may have been renamed, so a lone process is matched whatever it is called.
        let lone_process = lone_root(baseline).and(lone_root(new));
        for (side, profile) in [baseline, new].into_iter().enumerate() {
            let mut positions = Vec::with_capacity(profile.nodes.len());
            for node in &profile.nodes {
                let parent = node.parent.map(|parent| positions[parent]);
                let name = lone_process.filter(|_| parent.is_none());
                let name = name.unwrap_or(&profile.frames[node.frame].function);
                let at = *known.entry((parent, name)).or_insert_with(|| {
                    union.frames.push(Frame { function: name.to_owned(), ..Frame::default() });
                    union.nodes.push(Node {
                        parent,
                        frame: union.nodes.len(),
                        own: Amount::default(),
                    });
                    own_weights.push([0; 2]);
                    union.nodes.len() - 1
                });
                own_weights[at][side] = node.own.weight;
                union.nodes[at].own = union.nodes[at].own.max(node.own);
                positions.push(at);
            }
        }
        Ok(Self { union, own_weights })
    }

    /// By node: the weight in it and below it, in the baseline and in the new profile.
    pub fn total_weights(&self) -> Vec<[u64; 2]> {
        let mut totals = self.own_weights.clone();
        for (at, node) in self.union.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                totals[parent] =
                    [0, 1].map(|side| totals[parent][side].saturating_add(totals[at][side]));
            }
        }
        totals
    }

    /// Each line ends in both weights, as `flamegraph.pl` and inferno take them.
    pub fn write_folded(
        &self,
        printable: fn(&str) -> String,
        output: &mut impl Write,
    ) -> io::Result<()> {
        self.union.folded_stacks(printable).try_for_each(|(node, stack)| {
            let [from, to] = self.own_weights[node].map(|weight| self.union.shown(weight));
            writeln!(output, "{stack} {from} {to}")
        })
    }
}

/// The name of the profile's process, if it has just one.
fn lone_root(profile: &Profile) -> Option<&str> {
    let mut roots = profile.nodes.iter().filter(|node| node.parent.is_none());
    let (first, second) = (roots.next()?, roots.next());
    second.is_none().then(|| profile.frames[first.frame].function.as_str())
}
