//! What the SDK knows of each `tracing` call site, found by the address of its metadata.

use super::address_map::AddressMap;
use super::visit::TextField;
use crate::registry::{self, Literal, Table};
use crate::task::poll::Label;
use crate::write;
use fxtrace_format::categories::Level;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tracing_core::{Event, Metadata};

/// A site is taken to be brief once this many of its spans have ended with their one entry.
const BRIEF_SPANS_NEEDED: u8 = 64;
const OUTLASTS: u8 = u8::MAX;
const LOG_TARGET: &str = "log.target";

static CALLSITES: AddressMap<Callsite> = AddressMap::new();

pub(super) struct Callsite {
    pub metadata: &'static Metadata<'static>,
    pub label: Label,
    /// The name of each field, in the order of their indexes.
    pub keys: Box<[Literal]>,
    /// Whether an event is named by its message, for want of a name of its own.
    pub is_anonymous: bool,
    /// Whether `tracing-log` passes the `log` crate's records through this site.
    is_for_log: bool,
    /// How many more spans must be brief before the site is, or [`OUTLASTS`].
    history: AtomicU8,
}

impl Callsite {
    /// `None` in a signal handler that interrupted the interning of a string.
    #[inline(always)]
    pub fn of(metadata: &'static Metadata<'static>) -> Option<&'static Self> {
        CALLSITES.get(metadata).or_else(|| Self::add(metadata))
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        CALLSITES.values()
    }

    /// The label of an event from this site. A `log` record has its target in a field.
    #[inline(always)]
    pub fn label_of(&self, event: &Event) -> Option<Label> {
        if !self.is_for_log {
            return Some(self.label);
        }
        let mut category = Some(self.label.category);
        event.record(&mut TextField(LOG_TARGET, |target: &str| {
            let level = level(self.metadata);
            category = registry::with_table(|table| table.category(target.as_bytes(), level));
        }));
        Some(Label { category: write::counted_if_none(category)?, ..self.label })
    }

    /// Whether its spans are worth a clock read at creation, which only an async span would use.
    #[inline(always)]
    pub fn may_outlast(&self) -> bool {
        self.history.load(Relaxed) != 0
    }

    /// Learns from a span that has closed. A site that has settled is not written to again.
    #[inline(always)]
    pub fn learn(&self, outlasted: bool) {
        match (self.history.load(Relaxed), outlasted) {
            (OUTLASTS, _) | (0, false) => {}
            (_, true) => self.history.store(OUTLASTS, Relaxed),
            (left, false) => self.history.store(left - 1, Relaxed),
        }
    }

    #[cold]
    fn add(metadata: &'static Metadata<'static>) -> Option<&'static Self> {
        let mut keys: Box<[_]> =
            metadata.fields().iter().map(|it| Literal::inline(it.name())).collect();
        let is_for_log = metadata.is_event() && metadata.fields().field(LOG_TARGET).is_some();
        let is_anonymous =
            is_for_log || metadata.is_event() && metadata.name().starts_with("event ");
        let label = registry::with_table(|table| {
            keys.iter_mut().for_each(|key| *key = intern(table, key.text));
            Label {
                category: table.category(metadata.target().as_bytes(), level(metadata)),
                name: intern(table, metadata.name()),
            }
        })?;
        let history = AtomicU8::new(BRIEF_SPANS_NEEDED);
        let callsite = Self { metadata, label, keys, is_anonymous, is_for_log, history };
        Some(CALLSITES.insert(metadata, callsite))
    }
}

fn intern(table: &mut Table, text: &'static str) -> Literal {
    Literal::new(text, table.name(text.as_bytes()).unwrap_or(0))
}

fn level(metadata: &Metadata) -> Level {
    match *metadata.level() {
        tracing_core::Level::ERROR => Level::Error,
        tracing_core::Level::WARN => Level::Warn,
        tracing_core::Level::INFO => Level::Info,
        tracing_core::Level::DEBUG => Level::Debug,
        _ => Level::Trace,
    }
}
