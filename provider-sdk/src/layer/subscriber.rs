//! A wrapper that turns on what recordings want, and shows the wrapped subscriber only what it asked for.

use super::address_map::{AddressMap, address};
use super::callsite::{self, Callsite, ProgramInterest, StoredInterest};
use super::interest::{self, Follower};
use super::private_spans::PrivateSpans;
use super::recorder::Recorder;
use super::root_event::with_root_event;
use super::tracing_layer::TracingLayer;
use fxtrace_format::categories::Level;
use std::any::TypeId;
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::{Data, LookupSpan};

thread_local! {
    /// The address of the site that `enabled` last turned on, and whether the wrapped subscriber wanted
    /// it. The span or event follows in another call, and a filter that samples must be asked only once.
    static LAST_ANSWER: Cell<(usize, bool)> = const { Cell::new((0, false)) };
}

/// Calls [`init`](crate::init), and returns a subscriber that does all that `inner` does, and also records
/// whatever `trace record --categories` and `--level` ask for.
///
/// The filters in `inner` do not limit recordings. What only a recording wants is kept from `inner`: such
/// a span is never `Span::current()` or a parent there, and `enabled!` gives the answer of `inner`.
/// See [`layer`](crate::layer) for how spans and events are recorded.
///
/// `inner` must be built on `tracing_subscriber`'s registry, as `registry()` and `fmt().finish()` are.
/// With any other subscriber nothing is recorded.
///
/// ```
/// use tracing_subscriber::{EnvFilter, fmt, prelude::*};
///
/// let logs = tracing_subscriber::registry().with(EnvFilter::from_default_env()).with(fmt::layer());
/// fxtrace::subscriber(logs).init();
/// ```
pub fn subscriber<S: Subscriber + Send + Sync>(inner: S) -> impl Subscriber + Send + Sync {
    let layer = TracingLayer::new(true);
    let wrapped: &dyn Subscriber = &inner;
    // A layer inside would record the same spans a second time.
    wrapped.downcast_ref::<Recorder>().inspect(|recorder| recorder.turn_off());
    let can_record = wrapped.is::<Registry>() && !cfg!(feature = "disabled");
    match can_record {
        true => interest::register_sentinels(),
        false => layer.turn_off(),
    }
    let router = Router {
        inner_level: AtomicU8::new(Level::Trace as u8),
        sites: Box::new(AddressMap::new()),
        private_spans: PrivateSpans::new(),
        follower: can_record.then(Follower::new),
        inner,
    };
    router.with(layer)
}

/// Decides which spans and events reach `inner`. The layer above the router sees them all.
struct Router<S> {
    inner: S,
    /// The level hint of `inner`, as a [`Level`]. Unwrapped, `inner` would hear of no site past it.
    inner_level: AtomicU8,
    /// The interest of `inner` in each registered site.
    sites: Box<AddressMap<StoredInterest>>,
    private_spans: PrivateSpans,
    /// Absent if nothing can be recorded.
    follower: Option<Follower>,
}

impl<S: Subscriber> Router<S> {
    #[inline]
    fn registry(&self) -> Option<&Registry> {
        (&self.inner as &dyn Subscriber).downcast_ref()
    }

    /// The registry, if `id` is a private span.
    #[inline]
    fn if_private(&self, id: &Id) -> Option<&Registry> {
        self.registry().filter(|registry| self.private_spans.contains(registry, id))
    }

    #[inline]
    fn is_private(&self, id: &Id) -> bool {
        self.if_private(id).is_some()
    }

    #[inline]
    fn is_within_inner_level(&self, metadata: &Metadata) -> bool {
        callsite::level(metadata) as u8 <= self.inner_level.load(Relaxed)
    }

    #[inline]
    fn inner_interest(&self, metadata: &Metadata) -> Option<ProgramInterest> {
        self.sites.get(metadata)?.get()
    }

    /// Whether `inner` wants the span or event that has arrived.
    #[inline]
    fn is_for_inner(&self, metadata: &Metadata) -> bool {
        let (site, answer) = LAST_ANSWER.get();
        if site == address(metadata) {
            LAST_ANSWER.set((0, false));
            return answer;
        }
        match self.inner_interest(metadata) {
            Some(ProgramInterest::Never) => false,
            // The expression of a field has logged, which replaced the answer.
            Some(ProgramInterest::Sometimes) => self.inner.enabled(metadata),
            Some(ProgramInterest::Always) | None => true,
        }
    }
}

impl<S: Subscriber> Subscriber for Router<S> {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        self.inner.on_register_dispatch(subscriber);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        let hint = self.inner.max_level_hint();
        let Some(follower) = &self.follower else { return hint };
        let level = hint.unwrap_or(LevelFilter::TRACE).into_level();
        self.inner_level.store(level.map_or(Level::Always, callsite::convert) as u8, Relaxed);
        follower.expect_questions();
        None
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.follower.is_none() {
            return self.inner.register_callsite(metadata);
        }
        if let Some(answer) = interest::sentinel_answer(metadata) {
            return answer;
        }
        let inner_interest = match self.is_within_inner_level(metadata) {
            true => self.inner.register_callsite(metadata).into(),
            false => ProgramInterest::Never,
        };
        let add = || self.sites.insert(metadata, StoredInterest::default());
        self.sites.get(metadata).unwrap_or_else(add).set(inner_interest);
        match Callsite::of(metadata) {
            Some(callsite) if !callsite.is_probe => interest::answer(callsite, inner_interest),
            _ => inner_interest.into(),
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_for_inner = self.is_within_inner_level(metadata)
            && self.inner_interest(metadata) != Some(ProgramInterest::Never)
            && self.inner.enabled(metadata);
        // A `log` record has no call site, and cannot be told from `log_enabled!`, so only `inner` decides.
        let is_recorded = |site: &Callsite| !site.is_probe && site.is_recorded();
        let is_enabled = is_for_inner
            || self.follower.is_some() && Callsite::find(metadata).is_some_and(is_recorded);
        if is_enabled {
            LAST_ANSWER.set((address(metadata), is_for_inner));
        }
        is_enabled
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        if let Some(registry) = self.registry().filter(|_| !self.is_for_inner(span.metadata())) {
            return self.private_spans.create(registry);
        }
        // Without the recording the parent would be a disabled span, which makes its children roots.
        match span.parent().is_some_and(|parent| self.is_private(parent)) {
            true => self.inner.new_span(&Attributes::new_root(span.metadata(), span.values())),
            false => self.inner.new_span(span),
        }
    }

    fn event(&self, event: &Event<'_>) {
        let pass_on = |event: &Event| {
            if self.inner.event_enabled(event) {
                self.inner.event(event);
            }
        };
        if self.is_for_inner(event.metadata()) {
            match event.parent().is_some_and(|parent| self.is_private(parent)) {
                true => with_root_event(event, &pass_on),
                false => pass_on(event),
            }
        }
    }

    fn record(&self, id: &Id, values: &Record<'_>) {
        if !self.is_private(id) {
            self.inner.record(id, values);
        }
    }

    fn record_follows_from(&self, id: &Id, cause: &Id) {
        if !self.is_private(id) && !self.is_private(cause) {
            self.inner.record_follows_from(id, cause);
        }
    }

    #[inline]
    fn enter(&self, id: &Id) {
        if !self.is_private(id) {
            self.inner.enter(id);
        }
    }

    #[inline]
    fn exit(&self, id: &Id) {
        if !self.is_private(id) {
            self.inner.exit(id);
        }
    }

    fn clone_span(&self, id: &Id) -> Id {
        match self.if_private(id) {
            Some(registry) => registry.clone_span(id),
            None => self.inner.clone_span(id),
        }
    }

    #[inline]
    fn try_close(&self, id: Id) -> bool {
        match self.if_private(&id) {
            Some(registry) => self.private_spans.try_close(registry, &id),
            None => self.inner.try_close(id),
        }
    }

    fn current_span(&self) -> Current {
        self.inner.current_span()
    }

    #[allow(unsafe_code)]
    #[inline]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: `inner` keeps the same contract, and lives as long as the router.
        unsafe { self.inner.downcast_raw(id) }
    }
}

impl<'a, S: Subscriber> LookupSpan<'a> for Router<S> {
    type Data = Data<'a>;

    fn span_data(&'a self, id: &Id) -> Option<Data<'a>> {
        self.registry()?.span_data(id)
    }
}
