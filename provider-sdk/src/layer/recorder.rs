//! Writes what happens to `tracing`'s spans and events.

use super::callsite::Callsite;
use super::open_span::OpenSpan;
use super::spans::Spans;
use super::thread::{self, Entry, NewSpan, ThreadState, exclusively, with_spare_fields};
use super::visit::Collector;
use crate::lock::Locked;
use crate::task::fields::{Fields, Timeline};
use crate::task::poll::{Label, PollBegin, parent_argument, task_argument};
use crate::task::running;
use crate::{clock, write};
use fxtrace_format::conventions::{FOLLOWS_FROM, LEVEL_ARGUMENT};
use fxtrace_format::record::{Argument, Arguments, EventKind, Value};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata};

/// An event is named by this much of its message.
const MESSAGE_NAME_BYTES: usize = 80;

/// The open spans of every layer, for [`sweep`].
static ALL_SPANS: Locked<Vec<Weak<Spans>>> = Locked::new(Vec::new());

pub(super) struct Recorder {
    spans: Arc<Spans>,
    /// Cleared, if ever, before the subscriber is first used.
    is_on: AtomicBool,
}

/// Shows as open each span that has been waiting since the last call, so that a trace keeps it even if
/// the process is killed.
pub(super) fn sweep() {
    sweep_all(|span| std::mem::replace(&mut span.was_swept, true));
}

/// Shows as open each span that is waiting now. To be called before a snapshot, a stop or an exit.
pub(super) fn begin_open_spans() {
    sweep_all(|_| true);
}

fn sweep_all(is_due: fn(&mut OpenSpan) -> bool) {
    let live = |_: &_| ALL_SPANS.with(|all| all.iter().filter_map(Weak::upgrade).collect());
    let all: Vec<_> = exclusively(live).unwrap_or_default();
    all.iter().for_each(|spans| _ = exclusively(|_| spans.sweep(is_due)));
}

impl Recorder {
    pub fn new() -> Self {
        let spans = Arc::new(Spans::new());
        ALL_SPANS.with(|all| {
            all.retain(|spans| spans.strong_count() > 0);
            all.push(Arc::downgrade(&spans));
        });
        Self { spans, is_on: AtomicBool::new(!cfg!(feature = "disabled")) }
    }

    pub fn turn_off(&self) {
        self.is_on.store(false, Relaxed);
    }

    #[inline(always)]
    fn callsite(&self, metadata: &'static Metadata<'static>) -> Option<&'static Callsite> {
        crate::link::listener::resume_after_fork();
        self.is_on.load(Relaxed).then(|| write::counted_if_none(Callsite::of(metadata)))?
    }

    /// The task id of a span that is being recorded.
    pub fn task(&self, id: &Id) -> Option<u64> {
        exclusively(|_| self.spans.with(id, |span| span.task.id))?
    }

    /// `given_parent` finds the task of a parent that the program named.
    #[inline(always)]
    pub fn create(&self, attributes: &Attributes, id: &Id, given_parent: impl FnOnce() -> u64) {
        let Some(callsite) = self.callsite(attributes.metadata()) else { return };
        callsite.note_span();
        if !callsite.is_recorded() {
            return;
        }
        let parent = (!attributes.is_contextual()).then(given_parent);
        let inserted = if callsite.keys.is_empty() {
            self.insert(id, callsite, parent, None)
        } else {
            with_spare_fields(|fields| {
                attributes.record(&mut Collector { fields, keys: &callsite.keys });
                self.insert(id, callsite, parent, fields)
            })
            .flatten()
        };
        inserted.unwrap_or_else(write::count_unknown_drop);
    }

    /// `fields` is generic so that each caller gets its own closures, which are then inlined.
    #[inline(always)]
    fn insert<'a>(
        &self,
        id: &Id,
        callsite: &'static Callsite,
        parent: Option<u64>,
        fields: impl Into<Option<&'a mut Fields>>,
    ) -> Option<()> {
        let fields = fields.into();
        exclusively(|state| {
            let began_at = if callsite.may_outlast() { clock::now() } else { 0 };
            let parent = parent.unwrap_or_else(running::current);
            self.spans.insert(id, |span| {
                let is_brief = began_at == 0 && fields.is_none();
                if let Some(fields) = fields {
                    std::mem::swap(&mut span.task.fields, fields);
                }
                span.callsite = Some(callsite);
                span.task.start(callsite.label, parent, began_at);
                // The async span would be written later anyway. Written now, it survives a crash.
                if began_at != 0 && callsite.always_outlasts() {
                    span.task.ensure_async_span();
                }
                (is_brief && !span.task.has_async_span()).then(|| {
                    state.new_span.set(Some(NewSpan { callsite, task: span.task.id, parent }));
                    state.entry_mark().0
                })
            });
        })
    }

    pub fn record(&self, id: &Id, values: &Record) {
        let callsite = exclusively(|_| self.spans.with(id, |span| span.callsite));
        let Some(callsite) = callsite.flatten().flatten() else { return };
        with_spare_fields(|fields| {
            values.record(&mut Collector { fields, keys: &callsite.keys });
            exclusively(|_| {
                self.spans.with(id, |span| {
                    fields.fill_from(&span.task.fields);
                    std::mem::swap(&mut span.task.fields, fields);
                })
            });
        });
    }

    pub fn follows_from(&self, id: &Id, cause: &Id) {
        let effect =
            exclusively(|_| self.spans.with(id, |span| span.callsite.zip(Some(span.task.id))));
        if let Some((callsite, effect)) = effect.flatten().flatten()
            && let Some(cause) = self.task(cause)
            && let Some(backends) = callsite.label.category.current_backends()
        {
            let category = callsite.label.category;
            let instant =
                write::event(EventKind::Instant, category, FOLLOWS_FROM.into(), Arguments::NONE, 0);
            let ids = [task_argument(effect), Argument::new(FOLLOWS_FROM, Value::U64(cause))];
            write::with_arguments(backends, &instant, &ids);
        }
    }

    #[inline]
    pub fn enter(&self, id: &Id) {
        exclusively(|state| {
            if self.enter_new_span(id, state).is_none() {
                self.enter_under_lock(id, state);
            }
        });
    }

    #[inline(always)]
    fn enter_new_span(&self, id: &Id, state: &ThreadState) -> Option<()> {
        let NewSpan { callsite, task, parent } = state.new_span.take()?;
        self.spans.fast_path(id, state.entry_mark().0)?.enter(task, || {
            let backends = callsite.label.category.current_backends()?;
            state.count_entry();
            running::enter(task);
            let poll = PollBegin { label: callsite.label, task, parent, ticks: clock::now() };
            Some((poll.ticks, poll.write(backends)))
        })
    }

    #[inline(never)]
    fn enter_under_lock(&self, id: &Id, state: &ThreadState) {
        self.spans.enter(id, |span| {
            state.count_entry();
            running::enter(span.task.id);
            let entry = Entry { thread: state.id(), serials: span.task.begin_poll() };
            let is_one_poll = span.task.fits_one_poll() && !span.task.has_async_span();
            (entry, is_one_poll && span.callsite.is_some_and(|it| !it.may_outlast()))
        });
    }

    #[inline]
    pub fn exit(&self, id: &Id) {
        exclusively(|state| {
            let (thread, entries) = state.entry_mark();
            let Some(fast_path) = self.spans.fast_path(id, thread) else {
                return self.exit_under_lock(id, state);
            };
            let (task, serials) = fast_path.exit(entries);
            write::end(serials);
            running::leave(task);
        });
    }

    #[inline(never)]
    fn exit_under_lock(&self, id: &Id, state: &ThreadState) {
        self.spans.with(id, |span| {
            span.last_exit = state.entry_mark();
            if let Some(entry) = span.take_entry(span.last_exit.0) {
                span.task.end_poll(entry.serials);
                running::leave(span.task.id);
            } else if !span.entries.is_empty() {
                span.task.ensure_async_span();
                thread::queue_end(span.task.id, span.entries.remove(0));
            }
        });
    }

    #[inline]
    pub fn close(&self, id: &Id) {
        if exclusively(|state| self.spans.close_by_fast_path(id, state.entry_mark())) == Some(false)
        {
            self.close_under_lock(id);
        }
    }

    #[inline(never)]
    fn close_under_lock(&self, id: &Id) {
        exclusively(|state| {
            self.spans.remove(id, |span| {
                // A span that stayed open while other spans ran lasted longer than its one entry.
                let outlasted = span.last_exit != state.entry_mark() || !span.task.fits_one_poll();
                if outlasted {
                    span.task.ensure_async_span();
                }
                span.task.end_async_span();
                span.callsite.inspect(|callsite| callsite.learn(outlasted));
            });
        });
    }

    pub fn event(&self, event: &Event, given_parent: impl FnOnce() -> u64) {
        if !crate::states::any_recording() {
            return;
        }
        let Some(callsite) = self.callsite(event.metadata()) else { return };
        let Some(Label { category, name }) = callsite.label_of(event) else { return };
        let Some(backends) = category.current_backends() else { return };
        let parent = event.parent().map_or(0, |_| given_parent());
        with_spare_fields(|fields| {
            event.record(&mut Collector { fields, keys: &callsite.keys });
            let name = match callsite.is_anonymous.then(|| fields.get("message")).flatten() {
                Some(Value::String(text)) => text.cut(MESSAGE_NAME_BYTES),
                _ => name.reference(),
            };
            let instant = write::event(EventKind::Instant, category, name, Arguments::NONE, 0);
            let level = || {
                Argument::new(
                    LEVEL_ARGUMENT,
                    Value::String(event.metadata().level().as_str().into()),
                )
            };
            if parent != 0
                || fields.try_write(Timeline::Polls, backends, instant, [level()]).is_none()
            {
                let first = &[level(), parent_argument(parent)][..1 + usize::from(parent != 0)];
                let write = |list: &[Argument]| write::with_arguments(backends, &instant, list);
                fields.with_unwritten(Timeline::Polls, first, write);
            }
        })
        .unwrap_or_else(write::count_unknown_drop);
    }
}
