//! Lays a span's work out in order, keeping the long steps and summing up the rest.

use super::explanation::{Activity, Link, Step, StepKind};
use super::index::{SpanIndex, user_arguments};
use super::work::Work;
use crate::names::Name;
use crate::ranges::{length, overlap_ns};
use crate::timeline::SpanKind;
use fxtrace_format::record::Thread;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

const MAX_SIBLINGS: usize = 10;
const MAX_SUMMED_NAMES: usize = 4;
const MAX_ACTIVITIES: usize = 3;
/// A step shows its inner steps if it takes a twentieth of the span, or if there are few steps.
const OPEN_FRACTION: u64 = 20;
const FEW_STEPS: usize = 12;
/// Shorter gaps are the moments that it takes to create, wake or close a task.
const GAP_FRACTION: u64 = 1000;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
enum Node {
    Slice(usize),
    Job(usize),
    Mark(usize),
    /// Holds the poll that ends the gap, or for a last gap the poll before it.
    Gap(Option<usize>),
}

struct Item {
    node: Node,
    kind: StepKind,
    name: Name,
    range: Range<u64>,
    thread: Option<Thread>,
}

pub(super) fn steps(index: &SpanIndex, work: &Work) -> Vec<Step> {
    let mut jobs_of = FxHashMap::<usize, Vec<usize>>::default();
    for (at, job) in work.jobs.iter().enumerate().skip(1) {
        jobs_of.entry(job.parent).or_default().push(at);
    }
    let mut list = StepList { index, work, jobs_of, steps: Vec::new() };
    let own = index.span(work.jobs[0].slice);
    list.add_steps(
        list.inside(Node::Job(0)),
        0,
        (own.kind != SpanKind::Async).then_some(own.thread),
    );
    list.steps
}

struct StepList<'a> {
    index: &'a SpanIndex,
    work: &'a Work,
    jobs_of: FxHashMap<usize, Vec<usize>>,
    steps: Vec<Step>,
}

impl StepList<'_> {
    fn add_steps(&mut self, mut items: Vec<Item>, depth: usize, outer_thread: Option<Thread>) {
        items.sort_by_key(|item| Reverse(length(&item.range)));
        let lesser = items.split_off(if items.len() > MAX_SIBLINGS {
            MAX_SIBLINGS / 2
        } else {
            items.len()
        });
        items.sort_by_key(|item| (item.range.start, item.kind != StepKind::Poll));
        let siblings = items.len();
        for item in items {
            self.steps.push(self.step(&item, depth, outer_thread));
            let is_long = length(&item.range) > length(&self.work.window) / OPEN_FRACTION;
            if depth < MAX_DEPTH && (is_long || self.steps.len() + siblings < FEW_STEPS) {
                self.add_steps(self.inside(item.node), depth + 1, item.thread);
            }
        }
        self.sum_up(&lesser, depth);
    }

    fn sum_up(&mut self, items: &[Item], depth: usize) {
        let mut groups = FxHashMap::<(StepKind, Name), Vec<&Item>>::default();
        items.iter().for_each(|item| groups.entry((item.kind, item.name)).or_default().push(item));
        let total_ns = |items: &[&Item]| {
            items.iter().fold(0, |sum: u64, item| sum.saturating_add(length(&item.range)))
        };
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_cached_key(|(key, items)| (Reverse(total_ns(items)), *key));
        if groups.len() > MAX_SUMMED_NAMES {
            let rest = groups.drain(MAX_SUMMED_NAMES - 1..).flat_map(|(_, items)| items).collect();
            groups.push(((StepKind::Span, Name::default()), rest));
        }
        for ((kind, name), items) in groups {
            let first = items.iter().map(|item| item.range.start).min().unwrap_or(0);
            self.steps.push(Step {
                duration_ns: total_ns(&items),
                stands_for: Some(items.len() as u64),
                ..self.bare_step(kind, name, first, depth)
            });
        }
    }

    fn bare_step(&self, kind: StepKind, name: Name, start: u64, depth: usize) -> Step {
        Step {
            depth,
            kind,
            name: self.index.outline.names.text(name),
            offset_ns: start.saturating_sub(self.work.window.start),
            duration_ns: 0,
            stands_for: None,
            place: None,
            arguments: Default::default(),
            meanwhile: Vec::new(),
        }
    }

    fn step(&self, item: &Item, depth: usize, outer_thread: Option<Thread>) -> Step {
        let index = self.index;
        let mut step = Step {
            duration_ns: length(&item.range),
            place: item
                .thread
                .filter(|_| item.thread != outer_thread)
                .map(|thread| index.place(thread)),
            ..self.bare_step(item.kind, item.name, item.range.start, depth)
        };
        match item.node {
            Node::Slice(_) if item.kind == StepKind::Poll => {}
            Node::Slice(slice) => step.arguments = index.arguments(slice),
            Node::Job(job) => step.arguments = index.arguments(self.work.jobs[job].slice),
            Node::Mark(mark) => step.arguments = user_arguments([&index.marks[mark].event[..]]),
            Node::Gap(poll) => step.meanwhile = self.meanwhile(poll, &item.range),
        }
        step
    }

    fn inside(&self, node: Node) -> Vec<Item> {
        match node {
            Node::Slice(slice) => self.inside_slice(slice, &self.index.range(slice)),
            Node::Job(job) => self.inside_job(job),
            Node::Mark(_) | Node::Gap(_) => Vec::new(),
        }
    }

    fn inside_slice(&self, slice: usize, range: &Range<u64>) -> Vec<Item> {
        let index = self.index;
        let children = index.touching(index.children.of(slice), range).iter();
        let instants = index.marks_in.of(slice).iter().filter(|mark| {
            let mark = &index.marks[**mark];
            !mark.kind.is_flow() && (range.start..=range.end).contains(&mark.time)
        });
        let children = children.map(|child| self.slice_item(*child, StepKind::Span));
        children.chain(instants.map(|mark| self.mark_item(*mark))).collect()
    }

    fn inside_job(&self, at: usize) -> Vec<Item> {
        let (index, job) = (self.index, &self.work.jobs[at]);
        let life = index.span(job.slice);
        let mut items = Vec::new();
        if life.kind == SpanKind::Async {
            let (mut since, mut previous) = (life.start, None);
            for poll in &job.pieces {
                items.extend(self.gap(since..poll.range.start, Some(poll.slice)));
                items.push(self.slice_item(poll.slice, StepKind::Poll));
                (since, previous) = (since.max(poll.range.end), Some(poll.slice));
            }
            items.extend(self.gap(since..life.end.min(self.work.window.end), previous));
            items.extend(index.async_instants.of(life.id).iter().map(|mark| self.mark_item(*mark)));
            let nested = index.async_spans.of(life.id).iter().filter(|other| **other > job.slice);
            items.extend(nested.map(|other| self.slice_item(*other, StepKind::Span)));
        } else {
            items.extend(
                job.pieces.iter().flat_map(|piece| self.inside_slice(piece.slice, &piece.range)),
            );
        }
        for inner in self.jobs_of.get(&at).into_iter().flatten() {
            let job = &self.work.jobs[*inner];
            let kind = if job.link == Link::Flow { StepKind::Flow } else { StepKind::Task };
            let item = self.slice_item(job.slice, kind);
            let is_async = index.span(job.slice).kind == SpanKind::Async;
            items.push(Item {
                node: Node::Job(*inner),
                thread: item.thread.filter(|_| !is_async),
                ..item
            });
        }
        items
    }

    fn gap(&self, range: Range<u64>, poll: Option<usize>) -> Option<Item> {
        let is_worth_a_line = length(&range) > length(&self.work.window) / GAP_FRACTION;
        let (node, kind) = (Node::Gap(poll), StepKind::Gap);
        is_worth_a_line.then_some(Item { node, kind, name: Name::default(), range, thread: None })
    }

    fn slice_item(&self, slice: usize, kind: StepKind) -> Item {
        let span = self.index.span(slice);
        Item {
            node: Node::Slice(slice),
            kind,
            name: span.name,
            range: span.range(),
            thread: Some(span.thread),
        }
    }

    fn mark_item(&self, at: usize) -> Item {
        let mark = &self.index.marks[at];
        let (range, thread) = (mark.time..mark.time, Some(mark.thread));
        Item { node: Node::Mark(at), kind: StepKind::Event, name: mark.name, range, thread }
    }

    fn meanwhile(&self, poll: Option<usize>, gap: &Range<u64>) -> Vec<Activity> {
        let index = self.index;
        let thread = index.thread(poll.unwrap_or(self.work.jobs[0].slice));
        let mut competitors = index
            .touching(poll.map_or(index.roots.of(thread), |poll| index.competitors(poll)), gap);
        // Without a poll to go by, a span around the whole gap, such as a main loop, says nothing.
        while let (None, [only]) = (poll, competitors)
            && overlap_ns(&index.range(*only), gap) == length(gap)
        {
            competitors = index.touching(index.children.of(*only), gap);
        }
        let mut by_name = FxHashMap::<Name, (u64, u64)>::default();
        for competitor in competitors {
            let shared_ns = overlap_ns(&index.range(*competitor), gap);
            if shared_ns > 0 {
                let (duration_ns, count) = by_name.entry(index.span(*competitor).name).or_default();
                (*duration_ns, *count) = (duration_ns.saturating_add(shared_ns), *count + 1);
            }
        }
        let mut busiest: Vec<_> = by_name.into_iter().collect();
        busiest.sort_by_key(|(name, sums)| (Reverse(*sums), *name));
        let activities =
            busiest.into_iter().take(MAX_ACTIVITIES).map(|(name, (duration_ns, count))| Activity {
                name: index.outline.names.text(name),
                place: index.place(thread),
                count,
                duration_ns,
            });
        activities.collect()
    }
}
