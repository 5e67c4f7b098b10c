//! Finds the work that was done on a span's behalf: its polls, its tasks, and what its flows reach.

use super::{Link, Scene, length, overlap};
use crate::timeline::SpanKind;
use fxtrace_format::record::EventKind;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// How many tasks and flows are followed one after another.
const MAX_DISTANCE: usize = 16;
/// Work that answers and then tidies up ends a little after the span that waited for it: by at most
/// this fraction of that span.
const TIDYING_FRACTION: u64 = 10;

/// A slice, for as long as it worked for the span.
pub(super) struct Piece {
    pub slice: usize,
    pub range: Range<u64>,
}

/// The span itself, a task, or the slice at the other end of a flow.
pub(super) struct Job {
    /// The slice that names it.
    pub slice: usize,
    pub link: Link,
    pub parent: usize,
    pub distance: usize,
    pub pieces: Vec<Piece>,
    /// From when its flow was sent until it began.
    pub queued: Range<u64>,
    /// False for work that goes on after the span, which then cannot have waited for it.
    pub is_awaited: bool,
}

pub(super) struct Work {
    pub window: Range<u64>,
    /// Nearest first, from the span's own.
    pub jobs: Vec<Job>,
    /// Every async span that descends from it, its polls inside the span's own or not.
    pub async_spans: Vec<usize>,
    slices: FxHashSet<usize>,
    tasks: FxHashSet<u64>,
    /// The slices around the span's own pieces.
    surroundings: FxHashSet<usize>,
}

impl Work {
    pub fn of(scene: &Scene, slice: usize) -> Self {
        let span = scene.span(slice);
        let (jobs, async_spans, slices, tasks, surroundings) = Default::default();
        let mut work =
            Self { window: span.range(), jobs, async_spans, slices, tasks, surroundings };
        let own = if span.kind == SpanKind::Async { scene.polls.of(span.id) } else { &[slice] };
        for piece in own {
            let around = scene.ancestry(*piece).skip(1);
            around.take_while(|outer| work.surroundings.insert(*outer)).for_each(drop);
        }
        let pieces = work.claim(scene, own.iter().map(|own| (*own, span.range())));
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
            work.follow(scene, next);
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
        scene: &Scene,
        slices: impl Iterator<Item = (usize, Range<u64>)>,
    ) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (slice, range) in slices {
            if !self.includes(slice) && !self.is_inside(slice) {
                let piece = Piece {
                    slice,
                    range: overlap(&overlap(&range, &scene.range(slice)), &self.window),
                };
                self.slices.extend(piece.descendants(scene));
                pieces.push(piece);
            }
        }
        pieces
    }

    fn follow(&mut self, scene: &Scene, job: usize) {
        let named_by = scene.span(self.jobs[job].slice);
        let (mut tasks, mut hops) = (Vec::new(), Vec::new());
        // The task around the far end of a flow may serve many others too.
        if self.jobs[job].link != Link::Flow {
            tasks.push(named_by.id);
        }
        for piece in &self.jobs[job].pieces {
            for slice in piece.descendants(scene) {
                tasks.extend((slice != piece.slice).then_some(scene.span(slice).id));
                let is_within = |mark: &&usize| {
                    (piece.range.start..=piece.range.end).contains(&scene.marks[**mark].time)
                };
                hops.extend(scene.marks_in.of(slice).iter().filter(is_within));
            }
        }
        hops.retain(|mark: &usize| scene.marks[*mark].kind.is_flow());
        hops.sort_unstable();
        for hop in hops {
            self.follow_flow(scene, job, hop);
        }
        if self.jobs[job].link == Link::Flow {
            tasks.extend(scene.subtasks.of(named_by.id));
        }
        while let Some(task) = tasks.pop() {
            if task != 0 && self.tasks.insert(task) && !self.add_task(scene, job, task) {
                tasks.extend(scene.subtasks.of(task));
            }
        }
        // A flow that shares the id of an async span without polls is all that says where it ran.
        if job == 0 && self.jobs[0].pieces.is_empty() {
            for hop in scene.flows.of(named_by.id) {
                self.follow_flow(scene, job, *hop);
            }
        }
    }

    /// Adds a job for the polls of `task` that are not part of the work yet, if there are any.
    fn add_task(&mut self, scene: &Scene, parent: usize, task: u64) -> bool {
        let (polls, lives) = (scene.polls.of(task), scene.async_spans.of(task));
        let is_new = |life: &&usize| **life != self.jobs[0].slice && self.slices.insert(**life);
        let new_lives: Vec<_> = lives.iter().filter(is_new).collect();
        self.async_spans.extend(new_lives);
        let pieces = self.claim(scene, polls.iter().map(|poll| (*poll, scene.range(*poll))));
        let Some(first) = pieces.first() else { return false };
        let slice = lives.first().copied().unwrap_or(first.slice);
        // Its own subtasks are followed from its job.
        self.tasks.remove(&task);
        self.add_job(parent, Link::Task, slice, pieces, 0..0, scene.range(slice).end);
        true
    }

    fn follow_flow(&mut self, scene: &Scene, parent: usize, hop: usize) {
        let here = &scene.marks[hop];
        let chain = scene.flows.of(here.id);
        let (earlier, later) = chain.split_at(chain.partition_point(|mark| *mark < hop));
        let continues = |mark: &&usize| scene.marks[**mark].kind != EventKind::FlowBegin;
        let mut later = later.iter().skip(1).take_while(continues);
        if here.kind != EventKind::FlowEnd
            && let Some(next) = later.next()
            && let Some(slice) = scene.mark_slices[*next]
        {
            let elsewhere = later
                .map(|mark| &scene.marks[*mark])
                .find(|mark| mark.thread != scene.thread(slice));
            let end = scene.range(slice).end.min(elsewhere.map_or(u64::MAX, |mark| mark.time));
            let pieces = self.claim(scene, [(slice, here.time..end)].into_iter());
            if !pieces.is_empty() {
                self.add_job(
                    parent,
                    Link::Flow,
                    slice,
                    pieces,
                    here.time..scene.range(slice).start.max(here.time),
                    end,
                );
            }
        }
        if here.kind != EventKind::FlowBegin
            && let Some(previous) = earlier.last()
            && let Some(slice) = scene.mark_slices[*previous]
        {
            let sent = scene.marks[*previous].time;
            let pieces = self.claim(scene, [(slice, 0..sent)].into_iter());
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
            end <= self.window.end.saturating_add(length(&self.window) / TIDYING_FRACTION);
        let (distance, is_awaited) =
            (self.jobs[parent].distance + 1, self.jobs[parent].is_awaited && ends_in_time);
        self.jobs.push(Job { slice, link, parent, distance, pieces, queued, is_awaited });
    }
}

impl Piece {
    /// Its slice, and every slice inside that touches its range, each after its parent.
    pub fn descendants(&self, scene: &Scene) -> Vec<usize> {
        let (mut found, mut next) = (vec![self.slice], 0);
        while let Some(slice) = found.get(next) {
            found.extend_from_slice(scene.touching(scene.children.of(*slice), &self.range));
            next += 1;
        }
        found
    }
}
