//! The layer, which passes what `tracing` reports on to the recorder.

use super::interest::{self, Recorded};
use super::recorder::Recorder;
use std::any::TypeId;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Identity};
use tracing_subscriber::registry::LookupSpan;

/// Calls [`init`](crate::init), and returns a layer that records `tracing`'s spans and events.
///
/// Targets are categories, fields are arguments and events are instants. Each entry of a span is a span
/// of its thread, and a span that outlasts one entry also gets an async span for its whole life.
///
/// The layer follows `trace record --categories` and `--level` while the program runs, and filters only
/// for itself. Give other layers their own filters, since a global one limits recordings too:
///
/// ```
/// use tracing_subscriber::{EnvFilter, fmt, prelude::*};
///
/// tracing_subscriber::registry()
///     .with(fmt::layer().with_filter(EnvFilter::from_default_env()))
///     .with(fxtrace::layer())
///     .init();
/// ```
pub fn layer<S>() -> TracingLayer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    crate::init();
    // A program that makes many subscribers must not pile up dead ones.
    interest::live_subscriber();
    TracingLayer { filter: Identity::new().with_filter(Recorded), recorder: Recorder::new() }
}

/// See [`layer`].
pub struct TracingLayer<S> {
    /// Takes part in per-layer filtering. The recorder stays outside it, since `Filtered` would look
    /// each span up in the registry at every entry, exit and close.
    filter: Filtered<Identity, Recorded, S>,
    recorder: Recorder,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> TracingLayer<S> {
    /// The task of `span` or of its nearest ancestor that is being recorded, or 0.
    fn nearest_task(&self, span: Option<&Id>, context: &Context<'_, S>) -> u64 {
        let ancestors =
            |span| context.span_scope(span)?.find_map(|it| self.recorder.task(&it.id()));
        span.and_then(|span| self.recorder.task(span).or_else(|| ancestors(span))).unwrap_or(0)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer<S> {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        interest::add_subscriber(subscriber);
    }

    fn on_layer(&mut self, subscriber: &mut S) {
        self.filter.on_layer(subscriber);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.filter.register_callsite(metadata)
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        self.filter.enabled(metadata, context)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.filter.max_level_hint()
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.filter.on_new_span(attributes, id, context.clone());
        self.recorder.create(attributes, id, || self.nearest_task(attributes.parent(), &context));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.recorder.record(id, values);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, _: Context<'_, S>) {
        self.recorder.follows_from(id, cause);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.filter.on_event(event, context.clone());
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

    /// This is how a subscriber learns that a layer filters only for itself.
    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        match id == TypeId::of::<Self>() {
            true => Some(std::ptr::from_ref(self).cast()),
            // SAFETY: the filter keeps the same contract, and lives as long as the layer.
            false => unsafe { self.filter.downcast_raw(id) },
        }
    }
}
