//! Tells a task's polls from a task that ran once.
//!
//! The two look alike until the task's async span turns up, which may be later in the file. So a
//! poll is held back while its task is among the recent ones, and counts as a span of its own if
//! nothing has claimed it by then.

use super::{Span, SpanKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// Two generations are kept. This many entries just fit a hash table of 2^17 slots.
const GENERATION_TASKS: usize = 114_000;

enum Task<X> {
    OnePoll(Span, X),
    /// Several polls, and the async span that stands in if the real one never comes.
    Polled(Span),
    HasAsyncSpan,
}

pub(super) struct Tasks<'a, X> {
    young: FxHashMap<u64, Task<X>>,
    old: FxHashMap<u64, Task<X>>,
    /// The latest start among the polls that were given up on.
    forgotten_until: Option<u64>,
    known_late: &'a FxHashSet<u64>,
    found_late: FxHashSet<u64>,
}

impl<'a, X: Default> Tasks<'a, X> {
    pub fn new(known_late: &'a FxHashSet<u64>) -> Self {
        let (young, old, found_late) = Default::default();
        Self { young, old, forgotten_until: None, known_late, found_late }
    }

    /// Takes a poll of a task whose async span is not open.
    pub fn poll(&mut self, span: Span, extra: X, emit: &mut impl FnMut(&Span, X)) {
        let earlier = self.remove(span.id);
        let task =
            match earlier.or_else(|| self.known_late.get(&span.id).map(|_| Task::HasAsyncSpan)) {
                None => return self.insert(span.id, Task::OnePoll(span, extra), emit),
                Some(Task::HasAsyncSpan) => Task::HasAsyncSpan,
                Some(Task::Polled(life)) => Task::Polled(covering(life, span)),
                Some(Task::OnePoll(first, first_extra)) => {
                    emit(&as_poll(first), first_extra);
                    Task::Polled(covering(first, span))
                }
            };
        emit(&as_poll(span), extra);
        self.insert(span.id, task, emit);
    }

    /// The async span `id` began at `time`.
    pub fn began(&mut self, id: u64, time: u64, emit: &mut impl FnMut(&Span, X)) {
        let first_poll = match self.remove(id) {
            Some(Task::OnePoll(poll, extra)) => {
                emit(&as_poll(poll), extra);
                Some(poll.start)
            }
            Some(Task::Polled(life)) => Some(life.start),
            Some(Task::HasAsyncSpan) | None => None,
        };
        let may_have_lost_polls = Some(time) <= self.forgotten_until && first_poll != Some(time);
        if may_have_lost_polls && !self.known_late.contains(&id) {
            self.found_late.insert(id);
        }
        self.insert(id, Task::HasAsyncSpan, emit);
    }

    /// The async span `id` ended, though polls from other threads may still follow.
    pub fn ended(&mut self, id: u64, emit: &mut impl FnMut(&Span, X)) {
        self.insert(id, Task::HasAsyncSpan, emit);
    }

    /// Gives up on every task, and returns those whose async span came after that had happened.
    pub fn finish(mut self, emit: &mut impl FnMut(&Span, X)) -> FxHashSet<u64> {
        self.age(emit);
        self.age(emit);
        self.found_late
    }

    fn remove(&mut self, id: u64) -> Option<Task<X>> {
        self.young.remove(&id).or_else(|| self.old.remove(&id))
    }

    fn insert(&mut self, id: u64, task: Task<X>, emit: &mut impl FnMut(&Span, X)) {
        if self.young.len() >= GENERATION_TASKS {
            self.age(emit);
        }
        if let Some(Task::OnePoll(first, extra)) = self.young.insert(id, task) {
            emit(&as_poll(first), extra);
        }
    }

    #[cold]
    fn age(&mut self, emit: &mut impl FnMut(&Span, X)) {
        for (_, task) in self.old.drain() {
            let (span, extra) = match task {
                Task::OnePoll(span, extra) => (span, extra),
                Task::Polled(life) => (life, X::default()),
                Task::HasAsyncSpan => continue,
            };
            self.forgotten_until = self.forgotten_until.max(Some(span.start));
            emit(&span, extra);
        }
        std::mem::swap(&mut self.young, &mut self.old);
    }
}

fn as_poll(span: Span) -> Span {
    Span { kind: SpanKind::Poll, ..span }
}

fn covering(one: Span, other: Span) -> Span {
    let first = if one.start <= other.start { one } else { other };
    let last = if one.end >= other.end { one } else { other };
    Span { kind: SpanKind::Async, end: last.end, ending: last.ending, children_ns: 0, ..first }
}
