//! Finds the work that was done on a span's behalf: its polls, its tasks, and what its flows reach.

use super::explanation::Link;
use super::index::SpanIndex;
use crate::ranges::{length, overlap};
use crate::timeline::SpanKind;
use fxtrace_format::record::EventKind;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// How many tasks and flows are followed one after another.
const MAX_DISTANCE: usize = 16;
/// Work that answers and then cleans up ends a little after the span that waited for the answer.
/// Such work still counts as awaited if it is late by at most a tenth of the span's duration.
const CLEANUP_FRACTION: u64 = 10;

/// The part of a slice during which the slice worked for the explained span.
pub(super) struct Piece {
    pub slice: usize,
    pub range: Range<u64>,
}

/// The span itself, a task, or the slice at the other end of a flow.
pub(super) struct Job {
    /// The slice that gives the job its name.
    pub slice: usize,
    pub link: Link,
    pub parent: usize,
    pub distance: usize,
    pub pieces: Vec<Piece>,
    /// From when the job's flow was sent until its slice began.
    pub queued: Range<u64>,
    /// False for work that goes on after the span, which then cannot have waited for it.
    pub is_awaited: bool,
}

pub(super) struct Work {
    pub window: Range<u64>,
    /// In order of distance. The first job is the span itself.
    pub jobs: Vec<Job>,
    /// Every async span that descends from the span, even if its polls are inside the span's polls.
    pub async_spans: Vec<usize>,
    slices: FxHashSet<usize>,
    tasks: FxHashSet<u64>,
    /// The slices around the span's own pieces.
    surroundings: FxHashSet<usize>,
}

impl Work {
    pub fn of(index: &SpanIndex, slice: usize) -> Self {
        Self::within(index, slice, index.range(slice))
    }

    /// The work in a part of the span's life.
    pub fn within(index: &SpanIndex, slice: usize, window: Range<u64>) -> Self {
        let span = index.span(slice);
        let (jobs, async_spans, slices, tasks, surroundings) = Default::default();
        let mut work = Self { window, jobs, async_spans, slices, tasks, surroundings };
        let own = if span.kind == SpanKind::Async { index.polls.of(span.id) } else { &[slice] };
        let own = if work.window == span.range() { own } else { index.touching(own, &work.window) };
        for piece in own {
            let around = index.ancestry(*piece).skip(1);
            around.take_while(|outer| work.surroundings.insert(*outer)).for_each(drop);
        }
        let pieces = work.claim(index, own.iter().map(|own| (*own, span.range())));
        let (link, queued) = (Link::Own, 0..0);
        work.jobs.push(Job {
            slice,
            link,
            parent: 0,
            distance: 0,
            pieces,
            queued,
            is_awaited: true,
        });
        let mut next = 0;
        while work.jobs.get(next).is_some_and(|job| job.distance < MAX_DISTANCE) {
            work.follow(index, next);
            next += 1;
        }
        work
    }

    /// Whether `slice` is part of the work.
    pub fn includes(&self, slice: usize) -> bool {
        self.slices.contains(&slice)
    }

    /// Whether the span itself is inside `slice`.
    pub fn is_inside(&self, slice: usize) -> bool {
        self.surroundings.contains(&slice)
    }

    pub fn awaited_pieces(&self) -> impl Iterator<Item = (&Job, &Piece)> {
        let awaited = self.jobs.iter().filter(|job| job.is_awaited);
        awaited.flat_map(|job| job.pieces.iter().map(move |piece| (job, piece)))
    }

    /// Makes pieces of those slices that are not part of the work yet.
    fn claim(
        &mut self,
        index: &SpanIndex,
        slices: impl Iterator<Item = (usize, Range<u64>)>,
    ) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (slice, range) in slices {
            if !self.includes(slice) && !self.is_inside(slice) {
                let piece = Piece {
                    slice,
                    range: overlap(&overlap(&range, &index.range(slice)), &self.window),
                };
                self.slices.extend(piece.descendants(index));
                pieces.push(piece);
            }
        }
        pieces
    }

    fn follow(&mut self, index: &SpanIndex, job: usize) {
        let named_by = index.span(self.jobs[job].slice);
        let (mut tasks, mut hops) = (Vec::new(), Vec::new());
        // The task around the far end of a flow may serve many others too.
        if self.jobs[job].link != Link::Flow {
            tasks.push(named_by.id);
        }
        for piece in &self.jobs[job].pieces {
            for slice in piece.descendants(index) {
                tasks.extend((slice != piece.slice).then_some(index.span(slice).id));
                let is_within = |mark: &&usize| {
                    (piece.range.start..=piece.range.end).contains(&index.marks[**mark].time)
                };
                hops.extend(index.marks_in.of(slice).iter().filter(is_within));
            }
        }
        hops.retain(|mark: &usize| index.marks[*mark].kind.is_flow());
        hops.sort_unstable();
        for hop in hops {
            self.follow_flow(index, job, hop);
        }
        if self.jobs[job].link == Link::Flow {
            tasks.extend(index.subtasks.of(named_by.id));
        }
        while let Some(task) = tasks.pop() {
            if task != 0 && self.tasks.insert(task) && !self.add_task(index, job, task) {
                tasks.extend(index.subtasks.of(task));
            }
        }
        // A flow that shares the id of an async span without polls is all that says where it ran.
        if job == 0 && self.jobs[0].pieces.is_empty() {
            for hop in index.flows.of(named_by.id) {
                self.follow_flow(index, job, *hop);
            }
        }
    }

    /// Adds a job for the polls of `task` that are not part of the work yet, if there are any.
    fn add_task(&mut self, index: &SpanIndex, parent: usize, task: u64) -> bool {
        let (polls, lives) = (index.polls.of(task), index.async_spans.of(task));
        let is_partial = self.window != index.range(self.jobs[0].slice);
        let polls = if is_partial { index.touching(polls, &self.window) } else { polls };
        let is_new = |life: &&usize| **life != self.jobs[0].slice && self.slices.insert(**life);
        let new_lives: Vec<_> = lives.iter().filter(is_new).collect();
        self.async_spans.extend(new_lives);
        let pieces = self.claim(index, polls.iter().map(|poll| (*poll, index.range(*poll))));
        let Some(first) = pieces.first() else { return false };
        let slice = lives.first().copied().unwrap_or(first.slice);
        // The new job must be able to visit this task again, to follow the task's subtasks.
        self.tasks.remove(&task);
        self.add_job(parent, Link::Task, slice, pieces, 0..0, index.range(slice).end);
        true
    }

    fn follow_flow(&mut self, index: &SpanIndex, parent: usize, hop: usize) {
        let here = &index.marks[hop];
        let chain = index.flows.of(here.id);
        let (earlier, later) = chain.split_at(chain.partition_point(|mark| *mark < hop));
        let continues = |mark: &&usize| index.marks[**mark].kind != EventKind::FlowBegin;
        let mut later = later.iter().skip(1).take_while(continues);
        if here.kind != EventKind::FlowEnd
            && let Some(next) = later.next()
            // A step after the span's end is the way back to its caller.
            && index.marks[*next].time <= self.window.end
            && let Some(slice) = index.mark_slices[*next]
        {
            let elsewhere = later
                .map(|mark| &index.marks[*mark])
                .find(|mark| mark.thread != index.thread(slice));
            let end = index.range(slice).end.min(elsewhere.map_or(u64::MAX, |mark| mark.time));
            let pieces = self.claim(index, [(slice, here.time..end)].into_iter());
            if !pieces.is_empty() {
                self.add_job(
                    parent,
                    Link::Flow,
                    slice,
                    pieces,
                    here.time..index.range(slice).start.max(here.time),
                    end,
                );
            }
        }
        if here.kind != EventKind::FlowBegin
            && let Some(previous) = earlier.last()
            && let Some(slice) = index.mark_slices[*previous]
        {
            let sent = index.marks[*previous].time;
            let pieces = self.claim(index, [(slice, 0..sent)].into_iter());
            if !pieces.is_empty() {
                self.add_job(parent, Link::Flow, slice, pieces, 0..0, sent);
            }
        }
    }

    fn add_job(
        &mut self,
        parent: usize,
        link: Link,
        slice: usize,
        pieces: Vec<Piece>,
        queued: Range<u64>,
        end: u64,
    ) {
        let ends_in_time =
            end <= self.window.end.saturating_add(length(&self.window) / CLEANUP_FRACTION);
        let (distance, is_awaited) =
            (self.jobs[parent].distance + 1, self.jobs[parent].is_awaited && ends_in_time);
        self.jobs.push(Job { slice, link, parent, distance, pieces, queued, is_awaited });
    }
}

impl Piece {
    /// The piece's slice and the slices inside that overlap the piece, each after its parent.
    pub fn descendants(&self, index: &SpanIndex) -> Vec<usize> {
        let (mut found, mut next) = (vec![self.slice], 0);
        while let Some(slice) = found.get(next) {
            found.extend_from_slice(index.touching(index.children.of(*slice), &self.range));
            next += 1;
        }
        found
    }
}
