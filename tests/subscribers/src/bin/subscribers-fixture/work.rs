//! Work that goes wrong in the logs if a span or event is turned on that the program's filters turn off.

use opentelemetry::trace::TraceContextExt;
use std::fmt;
use std::task::{Context, Poll, Waker};
use tracing::field::Empty;
use tracing::{
    Instrument, Level, Span, debug, debug_span, error, info, info_span, instrument, trace,
    trace_span, warn,
};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub fn run(round: usize) {
    for user in ["alice", "bob"] {
        let request = info_span!("request", round, user, trace_id = Empty);
        request.in_scope(|| {
            probes();
            current_span();
            named_parents();
            fields_that_log();
            futures();
        });
    }
    outliving_child();
    error!("last line");
}

/// sqlx asks both `log` and `tracing` after each query. With per-layer filters, a question that is let
/// through leaves its answer behind for the next line.
fn probes() {
    let for_log = log::log_enabled!(target: "sqlx::query", log::Level::Debug);
    warn!(for_log, "after log_enabled");
    let for_tracing = tracing::enabled!(target: "sqlx::query", Level::DEBUG);
    warn!(for_tracing, "after enabled");
    if for_log || for_tracing {
        debug!(target: "sqlx::query", "select 1");
    }
    let kinds = (tracing::span_enabled!(Level::DEBUG), tracing::event_enabled!(Level::TRACE));
    warn!(?kinds, noisy = tracing::enabled!(target: "noisy", Level::INFO), "after the others");
    log::debug!(target: "db", "a debug record");
    log::info!(target: "noisy", "a noisy record");
    log::warn!(target: "db", "a record");
}

/// Propagation and authentication helpers use the current span from inside a verbose one.
fn current_span() {
    #[instrument(level = "debug")]
    fn helper() {
        let trace_id = Span::current().context().span().span_context().trace_id();
        Span::current().record("trace_id", trace_id.to_string());
        debug!(target: "db", name = Span::current().metadata().map(|it| it.name()), "debug event");
        info_span!("inside helper").in_scope(|| info!("in the helper's child"));
    }
    helper();
    info_span!(target: "noisy", "noisy span").in_scope(|| {
        trace_span!("trace span").in_scope(|| trace!("trace event"));
        info!(target: "noisy", "noisy event");
        warn!(current = Span::current().metadata().map(|it| it.name()), "in a noisy span");
    });
}

/// A disabled span that is named as a parent makes a root.
fn named_parents() {
    let verbose = debug_span!("verbose parent", late = Empty);
    let _ = verbose.set_parent(opentelemetry::Context::new());
    verbose.set_attribute("key", "value");
    println!("trace id {}", verbose.context().span().span_context().trace_id());
    verbose.record("late", 1);

    let child = info_span!(parent: &verbose, "child", number = 1);
    child.follows_from(&verbose).in_scope(|| warn!("in the child"));
    verbose.clone().follows_from(&child);

    let error: &dyn std::error::Error = &std::io::Error::other("disk full");
    let bytes = &b"ab"[..];
    warn!(parent: &verbose, signed = -1, unsigned = 2u8, real = 0.5, flag = true, text = "hi",
        unset = Empty, bytes, shown = %1.5, debugged = ?Some(3), error, huge = u128::MAX,
        low = i128::MIN, "with a {} parent", "named");
}

fn fields_that_log() {
    struct Chatty;
    impl fmt::Debug for Chatty {
        fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            error!("being formatted");
            formatter.write_str("chatty")
        }
    }
    debug!(target: "quiet", value = ?Chatty);
    warn!(value = ?Chatty);
}

fn futures() {
    let mut is_ready = false;
    let yield_once = std::future::poll_fn(move |_| {
        warn!("polled");
        if std::mem::replace(&mut is_ready, true) { Poll::Ready(()) } else { Poll::Pending }
    });
    let task = debug_span!("debug future").in_scope(|| yield_once.in_current_span());
    let mut task = std::pin::pin!(task.instrument(debug_span!("debug task")));
    while task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

/// A span keeps its parent open, unless it is disabled.
fn outliving_child() {
    let child = info_span!("parent").in_scope(|| debug_span!("outliving child"));
    warn!("after the parent");
    drop(child);
}
