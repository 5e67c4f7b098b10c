//! The spans that descend from a span, as a waterfall shows them: each task once, by its whole life.

use super::explanation::{Link, Step, StepKind};
use super::index::SpanIndex;
use super::work::Work;
use crate::ranges::{length, overlap_ns};
use crate::timeline::SpanKind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// Of more siblings than this, the shortest are summed up.
const MAX_SIBLINGS: usize = 16;
/// Once there are this many steps, a short one no longer shows its children.
const FEW_STEPS: usize = 40;
const SHORT_FRACTION: u64 = 100;
const MAX_STEPS: usize = 200;
const MAX_DEPTH: usize = 32;

/// In preorder.
pub(super) fn children(index: &SpanIndex, work: &Work) -> Vec<Step> {
    let root = work.jobs[0].slice;
    let mut tree =
        Tree { index, work, below: FxHashMap::default(), seen: FxHashSet::from_iter([root]) };
    tree.grow(root);
    let flows =
        work.jobs.iter().filter(|job| job.link == Link::Flow).map(|job| whole(index, job.slice));
    let first_poll = work.jobs[0].pieces.first().map_or(root, |piece| piece.slice);
    let trace_id = index.ancestry(first_poll).find_map(|around| index.trace_id(around));
    let is_called = |other: &usize| {
        index.thread(*other).pid != index.thread(root).pid
            && work.window.contains(&index.range(*other).start)
    };
    let traced = trace_id.map_or(&[][..], |id| index.traced(id)).iter().copied().filter(is_called);
    let mut elsewhere: Vec<_> = flows.chain(traced).collect();
    elsewhere.sort_unstable();
    for slice in elsewhere {
        if tree.seen.insert(slice) {
            let caller = tree.innermost_at(root, slice);
            tree.below.entry(caller).or_default().push(slice);
            tree.grow(slice);
        }
    }
    let mut steps = Vec::new();
    tree.list(root, 0, &mut steps);
    steps
}

/// For a poll, its task.
fn whole(index: &SpanIndex, slice: usize) -> usize {
    index.life(slice).unwrap_or(slice)
}

struct Tree<'a> {
    index: &'a SpanIndex,
    work: &'a Work,
    below: FxHashMap<usize, Vec<usize>>,
    seen: FxHashSet<usize>,
}

impl Tree<'_> {
    /// Adds what was inside `top` or was spawned by it, and so on down.
    fn grow(&mut self, top: usize) {
        let (index, mut pending) = (self.index, vec![(top, top)]);
        while let Some((slice, parent)) = pending.pop() {
            let span = index.span(slice);
            let parts =
                if span.kind == SpanKind::Async { index.polls.of(span.id) } else { &[slice] };
            let inside = parts.iter().flat_map(|part| index.children.of(*part));
            let subtasks = if span.id == 0 { &[] } else { index.subtasks.of(span.id) };
            let spawned = subtasks.iter().filter_map(|task| {
                index.async_spans.of(*task).first().or(index.polls.of(*task).first())
            });
            for child in inside.chain(spawned).map(|child| whole(index, *child)) {
                let range = index.range(child);
                if range.start > self.work.window.end
                    || range.end < self.work.window.start
                    || !self.seen.insert(child)
                {
                    continue;
                }
                // A watcher says nothing of the program, so its children take its place.
                if index.is_own_watcher(child) {
                    pending.push((child, parent));
                } else {
                    self.below.entry(parent).or_default().push(child);
                    pending.push((child, child));
                }
            }
        }
    }

    /// The span that was waiting for `other`, as far as time tells: the one child that was open when
    /// `other` began, and so on down.
    fn innermost_at(&self, mut parent: usize, other: usize) -> usize {
        let (index, start) = (self.index, self.index.range(other).start);
        loop {
            let is_open = |child: &&usize| {
                index.range(**child).contains(&start)
                    && index.thread(**child).pid == index.thread(parent).pid
            };
            let mut open = self.below.get(&parent).into_iter().flatten().filter(is_open);
            match (open.next(), open.next()) {
                (Some(only), None) => parent = *only,
                _ => return parent,
            }
        }
    }

    fn list(&self, parent: usize, depth: usize, steps: &mut Vec<Step>) {
        let (index, window) = (self.index, &self.work.window);
        let mut children = self.below.get(&parent).cloned().unwrap_or_default();
        children.sort_by_key(|child| Reverse(overlap_ns(&index.range(*child), window)));
        let room = MAX_SIBLINGS.min(MAX_STEPS.saturating_sub(steps.len()));
        let lesser =
            children.split_off(if children.len() > room + 1 { room } else { children.len() });
        children.sort_unstable();
        for child in children {
            let (span, is_long) =
                (index.span(child), length(&index.range(child)) > length(window) / SHORT_FRACTION);
            let is_elsewhere = span.thread.pid != index.thread(parent).pid;
            steps.push(Step {
                place: is_elsewhere.then(|| index.place(span.thread)),
                arguments: index.arguments(child),
                ..self.step(child, depth)
            });
            if depth < MAX_DEPTH && (is_long || steps.len() < FEW_STEPS) {
                self.list(child, depth + 1, steps);
            }
        }
        if let Some(first) = lesser.iter().min() {
            let step = self.step(*first, depth);
            let is_one_name =
                lesser.iter().all(|it| index.span(*it).label == index.span(*first).label);
            steps.push(Step {
                name: if is_one_name { step.name } else { String::new() },
                duration_ns: lesser
                    .iter()
                    .map(|it| index.span(*it).duration())
                    .fold(0, u64::saturating_add),
                stands_for: Some(lesser.len() as u64),
                ..step
            });
        }
    }

    /// A span that began before the explained one is counted from that one's start.
    fn step(&self, slice: usize, depth: usize) -> Step {
        let (span, window) = (self.index.span(slice), &self.work.window);
        Step {
            depth,
            kind: StepKind::Span,
            name: self.index.name(slice),
            offset_ns: span.start.saturating_sub(window.start),
            duration_ns: span.end.saturating_sub(span.start.max(window.start)),
            stands_for: None,
            place: None,
            arguments: Default::default(),
            meanwhile: Vec::new(),
        }
    }
}
