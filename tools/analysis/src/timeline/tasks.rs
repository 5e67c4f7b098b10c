//! Tells a task's polls from a task that ran once.
//!
//! A task that is polled several times has an async span for its whole life, which may stand later
//! in the file than its first poll. A task that is polled once has only that poll. So a first poll
//! is held back while its task is recent, and counts as a span of its own if no async span comes.

use super::span::{Span, SpanKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread's ids are consecutive, so keeping neighbours together spares most cache misses.
const PAGE_TASKS: u64 = 16;
/// Two generations are kept. This many pages just fit a hash table of 2^11 slots.
const GENERATION_PAGES: usize = 1750;

#[derive(Default)]
enum Task<X> {
    #[default]
    Unknown,
    OnePoll(Span, X),
    /// Several polls. The span covers them all, and is emitted if the task's async span never comes.
    Polled(Span),
    HasAsyncSpan,
}

type Page<X> = [Task<X>; PAGE_TASKS as usize];

pub(super) struct Tasks<'a, X> {
    pages: Vec<Page<X>>,
    free_pages: Vec<usize>,
    /// Places in `pages`, by page number.
    young: FxHashMap<u64, usize>,
    old: FxHashMap<u64, usize>,
    /// The number and place of the young page that was used last.
    last_used: Option<(u64, usize)>,
    /// The latest start among the held polls that were emitted without an async span.
    forgotten_until: Option<u64>,
    known_late: &'a FxHashSet<u64>,
    found_late: FxHashSet<u64>,
}

impl<'a, X: Default> Tasks<'a, X> {
    pub fn new(known_late: &'a FxHashSet<u64>) -> Self {
        let (pages, free_pages, young, old, found_late) = Default::default();
        Self {
            pages,
            free_pages,
            young,
            old,
            last_used: None,
            forgotten_until: None,
            known_late,
            found_late,
        }
    }

    /// Takes a poll of a task whose async span is not open.
    #[inline(always)]
    pub fn poll(&mut self, span: &Span, extra: X, emit: &mut impl FnMut(&Span, X)) {
        let is_late = self.known_late.contains(&span.id);
        let task = self.task(span.id, emit);
        match task {
            Task::Unknown if !is_late => return *task = Task::OnePoll(*span, extra),
            Task::Unknown | Task::HasAsyncSpan => {}
            Task::Polled(life) => *life = covering(life, span),
            Task::OnePoll(first, first_extra) => {
                emit(&as_poll(first), std::mem::take(first_extra));
                *task = Task::Polled(covering(first, span));
            }
        }
        emit(&as_poll(span), extra);
    }

    /// The async span `id` began at `time`.
    #[inline(always)]
    pub fn began(&mut self, id: u64, time: u64, emit: &mut impl FnMut(&Span, X)) {
        let first_poll = self.claim(id, emit);
        let may_have_lost_polls = Some(time) <= self.forgotten_until && first_poll != Some(time);
        if may_have_lost_polls && !self.known_late.contains(&id) {
            self.found_late.insert(id);
        }
    }

    /// Notes that task `id` has an async span, and gives the start of its first poll so far. The
    /// span's end calls this again, since polls from other threads may follow that end in the file.
    #[inline(always)]
    pub fn claim(&mut self, id: u64, emit: &mut impl FnMut(&Span, X)) -> Option<u64> {
        let task = self.task(id, emit);
        let first_poll = match task {
            Task::OnePoll(poll, extra) => {
                emit(&as_poll(poll), std::mem::take(extra));
                Some(poll.start)
            }
            Task::Polled(life) => Some(life.start),
            Task::Unknown | Task::HasAsyncSpan => None,
        };
        *task = Task::HasAsyncSpan;
        first_poll
    }

    /// Emits every held poll, and returns the tasks whose async span came too late for their polls.
    pub fn finish(mut self, emit: &mut impl FnMut(&Span, X)) -> FxHashSet<u64> {
        self.age(emit);
        self.age(emit);
        self.found_late
    }

    #[inline(always)]
    fn task(&mut self, id: u64, emit: &mut impl FnMut(&Span, X)) -> &mut Task<X> {
        let place = match self.last_used {
            Some((number, place)) if number == id / PAGE_TASKS => place,
            _ => self.turn_to(id / PAGE_TASKS, emit),
        };
        &mut self.pages[place][(id % PAGE_TASKS) as usize]
    }

    #[inline(never)]
    fn turn_to(&mut self, number: u64, emit: &mut impl FnMut(&Span, X)) -> usize {
        let place = self.young.get(&number).copied().unwrap_or_else(|| {
            let aged = self.old.remove(&number);
            if self.young.len() == GENERATION_PAGES {
                self.age(emit);
            }
            let place = aged.or_else(|| self.free_pages.pop()).unwrap_or_else(|| {
                self.pages.push(Page::default());
                self.pages.len() - 1
            });
            self.young.insert(number, place);
            place
        });
        self.last_used = Some((number, place));
        place
    }

    #[cold]
    fn age(&mut self, emit: &mut impl FnMut(&Span, X)) {
        let mut places: Vec<_> = self.old.drain().map(|(_, place)| place).collect();
        places.sort_unstable();
        for place in &places {
            for task in &mut self.pages[*place] {
                let (span, extra) = match task {
                    Task::OnePoll(span, extra) => (Some(span), std::mem::take(extra)),
                    Task::Polled(life) => (Some(life), X::default()),
                    Task::Unknown | Task::HasAsyncSpan => (None, X::default()),
                };
                if let Some(span) = span {
                    self.forgotten_until = self.forgotten_until.max(Some(span.start));
                    emit(span, extra);
                }
                *task = Task::Unknown;
            }
        }
        self.free_pages.extend(places.into_iter().rev());
        std::mem::swap(&mut self.young, &mut self.old);
    }
}

fn as_poll(span: &Span) -> Span {
    Span { kind: SpanKind::Poll, ..*span }
}

fn covering(one: &Span, other: &Span) -> Span {
    let first = if one.start <= other.start { one } else { other };
    let last = if one.end >= other.end { one } else { other };
    let label = if last.label == last.name { first.label } else { last.label };
    Span {
        label,
        kind: SpanKind::Async,
        end: last.end,
        ending: last.ending,
        children_ns: 0,
        ..*first
    }
}
