//! Keeps `tracing`'s cached interest in step with the recordings, so that an idle layer costs one load.

use super::callsite::Callsite;
use crate::fork;
use crate::lock::Locked;
use crate::registry::{self, Category};
use fxtrace_format::categories::Level;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tracing_core::dispatcher::{self, Dispatch, WeakDispatch};
use tracing_core::{Interest, LevelFilter, Metadata};
use tracing_subscriber::layer::{Context, Filter};

/// The subscribers that the layer is part of.
static SUBSCRIBERS: Locked<Vec<WeakDispatch>> = Locked::new(Vec::new());
/// Whether an answer has been given since the last rebuild. `tracing` does not order its stores, so one
/// that raced with a rebuild may have overwritten a newer one.
static MAY_BE_STALE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_REBUILDING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Wants what the recordings want. As a per-layer filter it hides nothing from other layers.
pub(super) struct Recorded;

impl<S> Filter<S> for Recorded {
    /// The layer checks the category itself, so this need not find it.
    #[inline]
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if cfg!(feature = "disabled") {
            return Interest::never();
        }
        note_answer();
        match Callsite::of(metadata).map(|callsite| callsite.label.category.state()) {
            Some(state) if state.is_off() => Interest::never(),
            Some(state) if !state.needs_recheck() => Interest::always(),
            _ => Interest::sometimes(),
        }
    }

    /// Never below info: a forked child cannot safely raise it, and connects at its first event.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        note_answer();
        Some(match registry::with_table(|table| table.highest_level()) {
            _ if cfg!(feature = "disabled") => LevelFilter::OFF,
            Some(Level::Trace) | None => LevelFilter::TRACE,
            Some(Level::Debug) => LevelFilter::DEBUG,
            Some(_) => LevelFilter::INFO,
        })
    }
}

fn note_answer() {
    if !IS_REBUILDING.get() {
        MAY_BE_STALE.store(true, Relaxed);
    }
}

pub(super) fn add_subscriber(subscriber: &Dispatch) {
    let subscriber = subscriber.downgrade();
    SUBSCRIBERS.with(|subscribers| subscribers.push(subscriber));
}

/// Forgets the subscribers that have been dropped, and gives one of the others.
pub(super) fn live_subscriber() -> Option<Dispatch> {
    // They are let go of outside the lock, since dropping one may come back here.
    let mut live = Vec::new();
    SUBSCRIBERS.with(|subscribers| {
        subscribers.retain(|subscriber| subscriber.upgrade().map(|it| live.push(it)).is_some());
    });
    live.into_iter().next()
}

/// Link thread: has `tracing` ask every subscriber about every call site again.
pub(crate) fn rebuild() {
    MAY_BE_STALE.store(false, Relaxed);
    // Other layers take locks to answer, which a child must not inherit.
    fork::postponed(|| {
        let Some(subscriber) = live_subscriber() else { return };
        IS_REBUILDING.set(true);
        // With one subscriber, `tracing` asks this thread's. If that one is scoped to another thread,
        // nobody would answer, and every call site would be turned off.
        let ask = || {
            dispatcher::with_default(&subscriber, tracing_core::callsite::rebuild_interest_cache)
        };
        let _ = catch_unwind(AssertUnwindSafe(ask));
        IS_REBUILDING.set(false);
    });
}

/// Link thread: corrects any answer that is out of date.
pub(crate) fn rebuild_if_stale() {
    if MAY_BE_STALE.load(Relaxed) && !Category::OWN.state().needs_recheck() {
        rebuild();
    }
}

/// In a forked child: lets every call site through to the layer, with nothing but stores.
pub(crate) fn recheck_all() {
    for callsite in Callsite::all() {
        callsite.metadata.callsite().0.set_interest(Interest::sometimes());
    }
    MAY_BE_STALE.store(true, Relaxed);
}
