//! Prunes a call tree to a number of rows.

use super::call_paths::Node;
use super::plumbing::Role;

/// Lighter calls never get a row, however many rows there is room for.
pub(super) const MIN_FRACTION: u64 = 200;
/// A caller only leads to its callee if that has all but this fraction of its weight.
const LEAD_FRACTION: u64 = 10;
/// Of a chain of such callers, this many of the user's own stay, nearest to its end.
const KEPT_CALLERS: usize = 2;

/// A node with its depth among the rows, and how many of its callers are left out.
pub(super) struct Row {
    pub node: Node,
    pub skipped: usize,
}

/// Drops the lightest of `nodes` until the rest fit in `max_rows`.
pub(super) fn pruned(nodes: &[Node], max_rows: usize, role: impl Fn(&Node) -> Role) -> Vec<Row> {
    let mut weights: Vec<_> = nodes.iter().map(|node| node.weight).collect();
    weights.sort_unstable();
    weights.dedup();
    let rows_from = |min_weight: u64| {
        let heavy: Vec<_> = nodes.iter().copied().filter(|it| it.weight >= min_weight).collect();
        without_chains(&heavy, &role)
    };
    let too_light = weights.partition_point(|weight| rows_from(*weight).len() > max_rows);
    weights.get(too_light).or(weights.last()).map_or(Vec::new(), |weight| rows_from(*weight))
}

fn without_chains(nodes: &[Node], role: impl Fn(&Node) -> Role) -> Vec<Row> {
    let mut children = vec![0; nodes.len()];
    let mut ancestors: Vec<usize> = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        ancestors.truncate(node.depth);
        ancestors.last().into_iter().for_each(|parent| children[*parent] += 1);
        ancestors.push(at);
    }
    // Backwards, so that each chain is met from its end. An only child directly follows its parent.
    let (mut is_skipped, mut kept, mut end_weight) = (vec![false; nodes.len()], 0, 0);
    // A call into the plumbing, such as `write`, says little without the function that made it.
    let mut lacks_caller = false;
    for (at, node) in nodes.iter().enumerate().rev() {
        let only_leads =
            children[at] == 1 && node.weight - end_weight <= node.weight / LEAD_FRACTION;
        if !only_leads || node.depth == 0 {
            (kept, end_weight) = (0, node.weight);
            lacks_caller = !role(node).is_function();
        } else if role(node) == Role::Remark {
            kept = 0;
        } else if (role(node) == Role::User && kept < KEPT_CALLERS)
            || (lacks_caller && role(node).is_function())
        {
            (kept, lacks_caller) = (kept + 1, false);
        } else {
            is_skipped[at] = true;
        }
    }
    // By depth in the tree: the depth of the row that a node's children get.
    let (mut rows, mut depths, mut skipped) = (Vec::new(), vec![0], 0);
    for (node, is_skipped) in nodes.iter().zip(is_skipped) {
        depths.truncate(node.depth + 1);
        let depth = depths[node.depth];
        depths.push(depth + usize::from(!is_skipped));
        match is_skipped {
            true => skipped += 1,
            false => rows
                .push(Row { node: Node { depth, ..*node }, skipped: std::mem::take(&mut skipped) }),
        }
    }
    rows
}
