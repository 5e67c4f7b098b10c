//! Weighted paths of calls in bounded memory, and the heavy part of the tree that they form.
//!
//! Adding a path is only a copy. The tree is built when it is asked for, and only as deep as its nodes
//! are heavy, which costs far less than a node for every frame.

use std::cmp::Reverse;

/// Past this many steps, the paths are replaced by those of their tree.
const MAX_STEPS: usize = 4 << 20;
/// That tree drops the calls below this fraction of the whole weight, which their callers then get.
const KEPT_FRACTION: u64 = 10_000;

#[derive(Clone, Copy)]
struct Path {
    start: u32,
    end: u32,
    weight: u64,
    /// The part of the weight that is in the last function's own code.
    own_weight: u64,
}

/// A node of the tree, in preorder.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub step: u32,
    pub depth: usize,
    pub weight: u64,
    pub own_weight: u64,
}

#[derive(Default)]
pub(super) struct CallPaths {
    steps: Vec<u32>,
    paths: Vec<Path>,
    /// How many steps were left when the paths were last replaced.
    kept_steps: usize,
}

impl CallPaths {
    pub fn add(&mut self, steps: &[u32], weight: u64, own_weight: u64) {
        self.push(steps, weight, own_weight);
        if self.steps.len() > MAX_STEPS.max(self.kept_steps * 2) {
            self.compact();
        }
    }

    /// The nodes that have at least `min_weight`. Heavier siblings come first.
    pub fn tree(&mut self, min_weight: u64) -> Vec<Node> {
        let (steps, mut nodes) = (&self.steps, Vec::new());
        let weight_of =
            |paths: &[Path]| paths.iter().fold(0, |sum: u64, it| sum.saturating_add(it.weight));
        // Each entry has the paths that share their first `depth` steps.
        let mut pending = vec![(&mut self.paths[..], 0u32)];
        while let Some((paths, depth)) = pending.pop() {
            let next = |path: &Path| {
                let at = path.start + depth;
                (at < path.end).then(|| steps[at as usize])
            };
            if let Some(above) = depth.checked_sub(1) {
                let ending = paths.iter().filter(|path| next(path).is_none());
                nodes.push(Node {
                    step: steps[(paths[0].start + above) as usize],
                    depth: above as usize,
                    weight: weight_of(paths),
                    own_weight: ending.fold(0, |sum: u64, it| sum.saturating_add(it.own_weight)),
                });
            }
            paths.sort_unstable_by_key(next);
            let children = paths.chunk_by_mut(|one, other| next(one) == next(other));
            let heavy = children.filter(|it| next(&it[0]).is_some() && weight_of(it) >= min_weight);
            let mut heavy: Vec<_> = heavy.collect();
            heavy.sort_by_cached_key(|paths| (weight_of(paths), Reverse(next(&paths[0]))));
            pending.extend(heavy.into_iter().map(|paths| (paths, depth + 1)));
        }
        nodes
    }

    fn push(&mut self, steps: &[u32], weight: u64, own_weight: u64) {
        let start = self.steps.len() as u32;
        self.steps.extend_from_slice(steps);
        self.paths.push(Path { start, end: self.steps.len() as u32, weight, own_weight });
    }

    #[cold]
    fn compact(&mut self) {
        let total = self.paths.iter().fold(0, |sum: u64, it| sum.saturating_add(it.weight));
        let mut nodes = self.tree(total / KEPT_FRACTION);
        // Each node keeps only the weight that its children lack.
        let mut ancestors: Vec<usize> = Vec::new();
        for at in 0..nodes.len() {
            let Node { depth, weight, .. } = nodes[at];
            ancestors.truncate(depth);
            if let Some(parent) = ancestors.last() {
                nodes[*parent].weight = nodes[*parent].weight.saturating_sub(weight);
            }
            ancestors.push(at);
        }
        let (mut kept, mut steps) = (Self::default(), Vec::new());
        for node in nodes {
            steps.truncate(node.depth);
            steps.push(node.step);
            if node.weight > 0 {
                kept.push(&steps, node.weight, node.own_weight);
            }
        }
        *self = Self { kept_steps: kept.steps.len(), ..kept };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_calls_keep_their_weight_when_light_ones_are_dropped() {
        let mut paths = CallPaths::default();
        for number in 0..60_000 {
            paths.add(&[[0, 1].as_slice(), &[100 + number; 100]].concat(), 1, 1);
            paths.add(&[0, 2, 3], 2, 1);
        }
        assert!(paths.steps.len() < MAX_STEPS);
        let nodes = paths.tree(100);
        let nodes: Vec<_> = nodes.iter().map(|it| (it.step, it.weight, it.own_weight)).collect();
        assert_eq!(nodes, [(0, 180_000, 0), (2, 120_000, 0), (3, 120_000, 60_000), (1, 60_000, 0)]);
    }
}
