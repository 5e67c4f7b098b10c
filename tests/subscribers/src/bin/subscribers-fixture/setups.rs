//! The subscribers that people have, each with every way of adding fxtrace to it.

use crate::spy::Spy;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level, Subscriber};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, fmt, prelude::*, registry, reload};

/// Replaces the subscriber's filter.
type Reload = Box<dyn Fn(&str)>;

#[derive(Default)]
pub struct Installed {
    pub reload: Option<Reload>,
    /// Another subscriber, which knows nothing of fxtrace.
    pub second: Option<Dispatch>,
    _scope: Option<DefaultGuard>,
}

trait Stack: Subscriber + for<'a> LookupSpan<'a> + Send + Sync {}
impl<S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync> Stack for S {}

fn text<S: Stack>() -> impl Layer<S> + Send + Sync {
    fmt::layer().without_time().with_ansi(false).with_span_events(FmtSpan::FULL)
}

fn json<S: Stack>() -> impl Layer<S> + Send + Sync {
    fmt::layer().json().without_time().with_span_events(FmtSpan::CLOSE)
}

fn info() -> EnvFilter {
    EnvFilter::new("info,noisy=off")
}

/// Adds fxtrace to a finished stack.
fn finish(stack: impl Stack, wiring: &str) -> Dispatch {
    match wiring {
        "none" | "layer-first" => stack.into(),
        "layer" => stack.with(fxtrace::layer()).into(),
        "init" => {
            fxtrace::init();
            stack.into()
        }
        "subscriber" => fxtrace::subscriber(stack).into(),
        "both" => fxtrace::subscriber(stack.with(fxtrace::layer())).into(),
        other => panic!("no wiring is called {other:?}"),
    }
}

pub fn install(setup: &str, wiring: &str) -> Installed {
    let mut installed = Installed::default();
    if setup.ends_with("and-second") {
        installed.second = Some(registry().with(EnvFilter::new("debug")).with(text()).into());
    }
    let first = fxtrace::layer;
    let subscriber = match (setup, wiring) {
        ("finish", _) => {
            let builder = fmt().without_time().with_ansi(false).with_env_filter(info());
            finish(builder.finish(), wiring)
        }
        ("vec", "layer-first") => {
            registry().with(vec![first().boxed(), text().with_filter(info()).boxed()]).into()
        }
        ("vec-unfiltered", "layer-first") => {
            registry().with(vec![first().boxed(), text().boxed()]).into()
        }
        ("vec-global", "layer-first") => {
            registry().with(vec![info().boxed(), first().boxed()]).with(text()).into()
        }
        ("joined", "layer-first") => registry().with(text().and_then(first())).into(),
        ("middle", "layer-first") => {
            registry().with(info()).with(fxtrace::layer()).with(text()).into()
        }
        ("alone-optional", _) => registry().with(Some(first())).into(),
        ("alone-boxed", _) => registry().with(first().boxed()).into(),
        ("alone-in-vec", _) => registry().with(vec![first().boxed()]).into(),
        (_, "layer-first") => build(setup, registry().with(first()), wiring, &mut installed),
        _ => build(setup, registry(), wiring, &mut installed),
    };
    match setup {
        "scoped" => installed._scope = Some(subscriber.set_default()),
        _ => subscriber.init(),
    }
    installed
}

fn build(setup: &str, base: impl Stack, wiring: &str, installed: &mut Installed) -> Dispatch {
    match setup {
        "alone" | "alone-and-second" => finish(base, wiring),
        "unfiltered" | "joined" => finish(base.with(text()), wiring),
        "per-layer" | "late-spans" => finish(base.with(text().with_filter(info())), wiring),
        "errors-only" => finish(base.with(text().with_filter(EnvFilter::new("error"))), wiring),
        "global" | "middle" | "global-and-second" => finish(base.with(info()).with(text()), wiring),
        "json-global" => finish(base.with(json()).with(info()), wiring),
        "json-per-layer" => finish(base.with(json().with_filter(info())), wiring),
        "two-logs" => {
            let targets = Targets::new().with_default(Level::WARN).with_target("db", Level::DEBUG);
            finish(base.with(text().with_filter(info())).with(json().with_filter(targets)), wiring)
        }
        "by-span" => {
            let filter = EnvFilter::new("warn,[request{user=bob}]=debug");
            finish(base.with(filter).with(text()), wiring)
        }
        "sampled" => {
            let count = AtomicU32::new(0);
            let every_other = dynamic_filter_fn(move |metadata, _| {
                metadata.is_span() || count.fetch_add(1, Relaxed).is_multiple_of(2)
            });
            finish(base.with(text()).with(every_other.with_max_level_hint(Level::INFO)), wiring)
        }
        "reload-global" => {
            let (filter, handle) = reload::Layer::new(info());
            installed.reload = Some(Box::new(move |text| handle.reload(text).unwrap()));
            finish(base.with(filter).with(text()), wiring)
        }
        "reload-per-layer" => {
            let (filter, handle) = reload::Layer::new(info());
            installed.reload = Some(Box::new(move |text| handle.reload(text).unwrap()));
            finish(base.with(text().with_filter(filter)), wiring)
        }
        "vec" => finish(base.with(vec![text().with_filter(info()).boxed()]), wiring),
        "vec-unfiltered" => finish(base.with(vec![text().boxed()]), wiring),
        "vec-global" => finish(base.with(vec![info().boxed()]).with(text()), wiring),
        "opentelemetry" => {
            let traces = crate::opentelemetry::layer().with_filter(info());
            finish(base.with(text().with_filter(info())).with(traces), wiring)
        }
        "opentelemetry-global" => {
            finish(base.with(info()).with(json()).with(crate::opentelemetry::layer()), wiring)
        }
        "scoped" => finish(base.with(info()).with(text()).with(Spy), wiring),
        other => panic!("no set-up is called {other:?}"),
    }
}
