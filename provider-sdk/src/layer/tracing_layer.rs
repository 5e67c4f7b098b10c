//! The layer, which passes what `tracing` reports on to the recorder.

use super::callsite::{self, Callsite, ProgramInterest};
use super::interest::{self, Follower};
use super::position::Position;
use super::recorder::Recorder;
use super::thread;
use crate::layer_presence::LAYER_CAME_LATE;
use std::any::TypeId;
use std::sync::OnceLock;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber, dispatcher};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Identity};
use tracing_subscriber::registry::LookupSpan;

/// Calls [`init`](crate::init), and returns a layer that records `tracing`'s spans and events.
///
/// Targets are categories, fields are arguments and events are instants. Each entry of a span is a span
/// of its thread, and a span that outlasts one entry also gets an async span for its whole life.
///
/// Beside other layers it records only what their filters let through, because a span that was turned on
/// for a recording would change their output. [`subscriber`](crate::subscriber) records the rest too. As
/// the only layer, it follows `trace record --categories` and `--level` while the program runs.
///
/// ```
/// use tracing_subscriber::{EnvFilter, fmt, prelude::*};
///
/// tracing_subscriber::registry()
///     .with(fmt::layer().with_filter(EnvFilter::new("info")))
///     .with(fxtrace::layer())
///     .init();
/// ```
pub fn layer<S>() -> TracingLayer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    TracingLayer::new(false)
}

/// See [`layer`].
pub struct TracingLayer<S> {
    recorder: Recorder,
    position: Position,
    /// Whether the subscriber below turns on whatever recordings want.
    is_above_follower: bool,
    /// Set if this is the subscriber's only layer.
    follower: OnceLock<Follower>,
    /// Gives the only layer's interest to the registry, which takes it from per-layer filters alone.
    filter: Filtered<Identity, Recorded, S>,
}

/// Wants what the recordings want.
struct Recorded;

impl<S> Filter<S> for Recorded {
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        let answer = || Some(interest::answer(Callsite::of(metadata)?, ProgramInterest::Never));
        interest::sentinel_answer(metadata).or_else(answer).unwrap_or_else(Interest::sometimes)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> TracingLayer<S> {
    pub(super) fn new(is_above_follower: bool) -> Self {
        crate::init();
        super::listener::start();
        LAYER_CAME_LATE.get_or_init(dispatcher::has_been_set);
        Self {
            recorder: Recorder::new(),
            position: Position::new(),
            is_above_follower,
            follower: OnceLock::new(),
            filter: Identity::new().with_filter(Recorded),
        }
    }

    /// The task of `span` or of its nearest ancestor that is being recorded, or 0.
    fn nearest_task(&self, span: Option<&Id>, context: &Context<'_, S>) -> u64 {
        let ancestors =
            |span| context.span_scope(span)?.find_map(|it| self.recorder.task(&it.id()));
        span.and_then(|span| self.recorder.task(span).or_else(|| ancestors(span))).unwrap_or(0)
    }

    pub(super) fn turn_off(&self) {
        self.recorder.turn_off();
    }

    fn is_only_layer(&self) -> bool {
        self.follower.get().is_some()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer<S> {
    fn boxed(mut self) -> Box<dyn Layer<S> + Send + Sync> {
        self.position.is_boxed = true;
        Box::new(self)
    }

    fn on_layer(&mut self, subscriber: &mut S) {
        // Other stacks may not take a filter: `fmt().finish()` panics.
        if self.position.add_to(subscriber) {
            self.filter.on_layer(subscriber);
            interest::register_sentinels();
        }
    }

    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        if self.position.finish(self, subscriber) && !cfg!(feature = "disabled") {
            self.follower.get_or_init(Follower::new);
        }
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.is_only_layer() {
            return self.filter.register_callsite(metadata);
        }
        let is_filtered_by_others = !self.is_above_follower && !cfg!(feature = "disabled");
        if is_filtered_by_others && interest::sentinel_answer(metadata).is_none() {
            Callsite::of(metadata).inspect(|callsite| callsite.note_registration());
        }
        self.position.neutral_interest()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        let Some(follower) = self.follower.get() else { return self.position.neutral_hint() };
        follower.expect_questions();
        None
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        if !self.is_only_layer() {
            return !thread::is_collecting_fields();
        }
        // A `log` record has no call site. Its category is looked up when it arrives.
        Callsite::find(metadata).map_or_else(
            || interest::is_level_recorded(callsite::level(metadata)),
            Callsite::is_recorded,
        )
    }

    /// A field's `Debug` code may log. When the recorder has run that code, the log must not show it.
    #[inline]
    fn event_enabled(&self, _: &Event<'_>, _: Context<'_, S>) -> bool {
        !thread::is_collecting_fields() || self.is_only_layer()
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.recorder.create(attributes, id, || self.nearest_task(attributes.parent(), &context));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.recorder.record(id, values);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, _: Context<'_, S>) {
        self.recorder.follows_from(id, cause);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.recorder.event(event, || self.nearest_task(event.parent(), &context));
    }

    #[inline]
    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        self.recorder.enter(id);
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        self.recorder.exit(id);
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.recorder.close(&id);
    }

    #[allow(unsafe_code)]
    #[inline]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            Some(std::ptr::from_ref(self).cast())
        } else if id == TypeId::of::<Recorder>() {
            Some(std::ptr::from_ref(&self.recorder).cast())
        } else if id == TypeId::of::<tracing_subscriber::Registry>() {
            // Each layer above this one asks for the registry whenever a span closes.
            None
        } else {
            self.position.marker(id)
        }
    }
}
