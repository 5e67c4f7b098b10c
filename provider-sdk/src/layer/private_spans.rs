//! Spans that only recordings want, which the program's own layers are never told of.
//!
//! Each still has an entry in the registry. A library such as tracing-opentelemetry takes the id out of
//! any `Span` that it is given, and panics if the registry does not know that id. The entry has no parent
//! and is never entered, so it keeps no other span open and is never the current span.

use super::address_map::hash_to_index;
use super::spans::slot_of;
use fxtrace_format::conventions::OWN_CATEGORY;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tracing_core::callsite::DefaultCallsite;
use tracing_core::metadata::Kind;
use tracing_core::span::{Attributes, Id};
use tracing_core::{Level, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

const COUNT_BITS: u32 = 12;

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
/// Marks a registry's entry as a private span's.
static METADATA: Metadata = tracing_core::metadata! {
    name: "private span",
    target: OWN_CATEGORY,
    level: Level::TRACE,
    fields: &[],
    callsite: &CALLSITE,
    kind: Kind::SPAN,
};

/// How many open private spans have each hash of an id. A count of 0 saves a look-up in the registry.
/// Whatever hands a span's id to another thread also orders its count.
pub(super) struct PrivateSpans(Box<[AtomicU32; 1 << COUNT_BITS]>);

impl PrivateSpans {
    pub fn new() -> Self {
        Self(Box::new([const { AtomicU32::new(0) }; _]))
    }

    pub fn create(&self, registry: &Registry) -> Id {
        let id =
            registry.new_span(&Attributes::new_root(&METADATA, &METADATA.fields().value_set(&[])));
        self.count(&id).fetch_add(1, Relaxed);
        id
    }

    #[inline]
    pub fn contains(&self, registry: &Registry, id: &Id) -> bool {
        self.count(id).load(Relaxed) != 0
            && registry.span_data(id).is_some_and(|span| std::ptr::eq(span.metadata(), &METADATA))
    }

    /// Drops one handle of a span, and says whether that was the last. The registry frees the entry when
    /// the `Layered` that this call came through returns.
    pub fn try_close(&self, registry: &Registry, id: &Id) -> bool {
        let is_closed = registry.try_close(id.clone());
        if is_closed {
            self.count(id).fetch_sub(1, Relaxed);
        }
        is_closed
    }

    #[inline]
    fn count(&self, id: &Id) -> &AtomicU32 {
        &self.0[hash_to_index(slot_of(id), COUNT_BITS)]
    }
}
