//! Writes what happens to `tracing`'s spans and events.

use super::callsite::Callsite;
use super::spans::{Entry, Spans};
use super::thread::{self, exclusively, with_spare_fields};
use super::visit::Collector;
use crate::registry::Backends;
use crate::task::fields::{Audience, Fields};
use crate::task::{self, Label, running};
use crate::{clock, write};
use fxtrace_format::conventions::FOLLOWS_FROM;
use fxtrace_format::record::{Argument, Arguments, EventKind, StringRef, Value};
use fxtrace_format::words::cut_text;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata};

/// An event is named by this much of its message.
const MESSAGE_NAME_BYTES: usize = 80;

pub(super) struct Recorder(Spans);

/// The call site and the backends that want it, if any do.
#[inline(always)]
fn wanted(metadata: &'static Metadata<'static>) -> Option<(&'static Callsite, Backends)> {
    if !crate::registry::any_recording() {
        return None;
    }
    let callsite = Callsite::of(metadata).or_else(|| {
        write::count_unknown_drop();
        None
    })?;
    Some((callsite, callsite.label.category.current_backends()?))
}

impl Recorder {
    pub fn new() -> Self {
        Self(Spans::new())
    }

    /// The task id of a span that is being recorded.
    pub fn task(&self, id: &Id) -> Option<u64> {
        exclusively(|_| self.0.with(id, |span| span.life.id))?
    }

    /// `given_parent` finds the task of a parent that the program named.
    #[inline(always)]
    pub fn create(&self, attributes: &Attributes, id: &Id, given_parent: impl FnOnce() -> u64) {
        let Some((callsite, _)) = wanted(attributes.metadata()) else { return };
        let parent = (!attributes.is_contextual()).then(given_parent);
        let inserted = if callsite.keys.is_empty() {
            self.insert(id, callsite, parent, None)
        } else {
            with_spare_fields(|fields| {
                attributes.record(&mut Collector { fields, keys: &callsite.keys });
                self.insert(id, callsite, parent, Some(fields))
            })
            .flatten()
        };
        inserted.unwrap_or_else(write::count_unknown_drop);
    }

    #[inline(always)]
    fn insert(
        &self,
        id: &Id,
        callsite: &'static Callsite,
        parent: Option<u64>,
        fields: Option<&mut Fields>,
    ) -> Option<()> {
        exclusively(|_| {
            let born = if callsite.may_outlast() { clock::now() } else { 0 };
            self.0.insert(id, |span| {
                if let Some(fields) = fields {
                    std::mem::swap(&mut span.life.fields, fields);
                }
                span.callsite = Some(callsite);
                span.life.start(callsite.label, parent.unwrap_or_else(running::current), born);
            });
        })
    }

    pub fn record(&self, id: &Id, values: &Record) {
        let callsite = exclusively(|_| self.0.with(id, |span| span.callsite));
        let Some(callsite) = callsite.flatten().flatten() else { return };
        with_spare_fields(|fields| {
            values.record(&mut Collector { fields, keys: &callsite.keys });
            exclusively(|_| {
                self.0.with(id, |span| {
                    fields.fill_from(&span.life.fields);
                    std::mem::swap(&mut span.life.fields, fields);
                })
            });
        });
    }

    pub fn follows_from(&self, id: &Id, cause: &Id) {
        let effect = exclusively(|_| self.0.with(id, |span| span.callsite.zip(Some(span.life.id))));
        if let Some((callsite, effect)) = effect.flatten().flatten()
            && let Some(cause) = self.task(cause)
            && let Some(backends) = callsite.label.category.current_backends()
        {
            let category = callsite.label.category;
            let instant =
                write::event(EventKind::Instant, category, FOLLOWS_FROM.into(), Arguments::NONE, 0);
            let ids = [task::task_argument(effect), Argument::new(FOLLOWS_FROM, Value::U64(cause))];
            write::with_arguments(backends, &instant, &ids);
        }
    }

    #[inline]
    pub fn enter(&self, id: &Id) {
        exclusively(|state| {
            self.0.enter(id, |span| {
                state.count_entry();
                running::enter(span.life.id);
                let entry = Entry { thread: state.id(), serials: span.life.begin_poll() };
                (
                    entry,
                    span.life.is_one_poll() && span.callsite.is_some_and(|it| !it.may_outlast()),
                )
            });
        });
    }

    #[inline]
    pub fn exit(&self, id: &Id) {
        match exclusively(|state| self.0.exit_by_shortcut(id, state.moment())).flatten() {
            Some((task, serials)) => {
                write::end(serials);
                running::leave(task);
            }
            None => self.exit_under_lock(id),
        }
    }

    #[inline(never)]
    fn exit_under_lock(&self, id: &Id) {
        exclusively(|state| {
            self.0.with(id, |span| {
                span.last_exit = state.moment();
                let is_ours = |entry: &Entry| entry.thread == span.last_exit.0;
                let ours = span.entries.pop_if(|entry| is_ours(entry)).or_else(|| {
                    span.entries.iter().rposition(is_ours).map(|at| span.entries.remove(at))
                });
                if let Some(entry) = ours {
                    span.life.end_poll(entry.serials);
                    running::leave(span.life.id);
                } else if !span.entries.is_empty() {
                    span.life.outlast();
                    thread::post_end(span.life.id, span.entries.remove(0));
                }
            })
        });
    }

    #[inline]
    pub fn close(&self, id: &Id) {
        if exclusively(|state| self.0.close_by_shortcut(id, state.moment())) == Some(false) {
            self.close_under_lock(id);
        }
    }

    #[inline(never)]
    fn close_under_lock(&self, id: &Id) {
        exclusively(|state| {
            self.0.remove(id, |span| {
                // Its one entry was not the end of it if other spans have run since.
                if span.last_exit != state.moment() {
                    span.life.outlast();
                }
                let outlasted = span.life.finish();
                span.callsite.inspect(|callsite| callsite.learn(outlasted));
            });
        });
    }

    pub fn event(&self, event: &Event, given_parent: impl FnOnce() -> u64) {
        let Some((callsite, backends)) = wanted(event.metadata()) else { return };
        let level = Argument::new("level", Value::String(event.metadata().level().as_str().into()));
        let parent = given_parent();
        let first = [level, task::parent_argument(parent)];
        with_spare_fields(|fields| {
            event.record(&mut Collector { fields, keys: &callsite.keys });
            let Label { category, name } = callsite.label;
            let name = match fields.get("message") {
                Some(Value::String(StringRef::Inline(text))) if callsite.is_anonymous => {
                    StringRef::Inline(cut_text(text, MESSAGE_NAME_BYTES))
                }
                _ => name,
            };
            let instant = write::event(EventKind::Instant, category, name, Arguments::NONE, 0);
            fields.with_news(Audience::Polls, &first[..1 + usize::from(parent != 0)], |list| {
                write::with_arguments(backends, &instant, list);
            });
        })
        .unwrap_or_else(write::count_unknown_drop);
    }
}
