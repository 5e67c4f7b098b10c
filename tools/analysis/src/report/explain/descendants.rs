//! The time of the spans inside one span, by name.

use super::index::SpanIndex;
use super::subject::Subject;
use crate::ranges::overlap_ns;
use crate::timeline::SpanKind;
use rustc_hash::FxHashSet;

const MAX_DEPTH: usize = 32;

/// The name of each span inside `subject` and of each task that descends from it, with its time within
/// the subject's. A span inside another of its name is left out.
pub fn descendants(index: &SpanIndex, subject: &Subject) -> Vec<(String, u64)> {
    let Some(root) = index.find(subject) else { return Vec::new() };
    let (window, mut seen) = (index.range(root), FxHashSet::from_iter([root]));
    let (mut found, mut around, mut pending) = (Vec::new(), Vec::new(), vec![(root, 0)]);
    while let Some((at, depth)) = pending.pop() {
        let span = index.span(at);
        around.truncate(depth);
        if depth > 0 && !around.contains(&span.label) {
            found.push((index.name(at), overlap_ns(&span.range(), &window)));
        }
        around.push(span.label);
        // A task is its async span, or else its only poll.
        let of_task =
            |id| index.async_spans.of(id).iter().chain(index.polls.of(id)).copied().next();
        let pieces = if span.kind == SpanKind::Async { index.polls.of(span.id) } else { &[at] };
        let nested = pieces.iter().flat_map(|piece| index.children.of(*piece));
        let nested = nested.filter_map(|child| match index.span(*child).id {
            0 => Some(*child),
            task => of_task(task),
        });
        let spawned = index.subtasks.of(span.id).iter().filter_map(|task| of_task(*task));
        let children =
            nested.chain(spawned).filter(|child| depth < MAX_DEPTH && seen.insert(*child));
        pending.extend(children.map(|child| (child, depth + 1)));
    }
    found
}
