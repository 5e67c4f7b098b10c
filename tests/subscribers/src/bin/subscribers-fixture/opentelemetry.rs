//! An OpenTelemetry layer that numbers its ids in order and prints each span that it would export.

use opentelemetry::trace::{SpanId, TraceId, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{IdGenerator, SdkTracerProvider, SpanData, SpanExporter};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

#[derive(Debug)]
struct Counter(AtomicU64);

impl IdGenerator for Counter {
    fn new_trace_id(&self) -> TraceId {
        u128::from(self.0.fetch_add(1, Relaxed)).into()
    }

    fn new_span_id(&self) -> SpanId {
        self.0.fetch_add(1, Relaxed).into()
    }
}

#[derive(Debug)]
struct Printer;

impl SpanExporter for Printer {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        for span in batch {
            let SpanData { name, span_context, parent_span_id, attributes, links, .. } = &span;
            let events: Vec<_> = span.events.iter().map(|it| (&it.name, &it.attributes)).collect();
            println!("exported {name} {span_context:?} {parent_span_id} {attributes:?}");
            println!("  with {events:?} {links:?}");
        }
        Ok(())
    }
}

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let provider = SdkTracerProvider::builder()
        .with_id_generator(Counter(AtomicU64::new(1)))
        .with_simple_exporter(Printer)
        .build();
    let tracer = provider.tracer("fixture");
    tracing_opentelemetry::layer().with_tracer(tracer).with_tracked_inactivity(false)
}
