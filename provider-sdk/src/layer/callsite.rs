//! What the SDK knows of each `tracing` call site, found by the address of its metadata.

use super::visit::TextField;
use crate::registry::{self, Literal, Table};
use crate::task::Label;
use crate::write;
use fxtrace_format::categories::Level;
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tracing_core::{Event, Metadata};

const BUCKET_BITS: u32 = 12;
/// A site is taken to be brief once this many of its spans have ended with their one entry.
const PROBATION: u8 = 64;
const OUTLASTS: u8 = u8::MAX;
const LOG_TARGET: &str = "log.target";

/// Chains that only grow. Nothing here locks, so a forked child can go on using them.
static BUCKETS: [OnceBox<Callsite>; 1 << BUCKET_BITS] =
    [const { OnceBox::new() }; 1 << BUCKET_BITS];

pub(super) struct Callsite {
    pub metadata: &'static Metadata<'static>,
    pub label: Label,
    /// One for each field.
    pub keys: Box<[Literal]>,
    /// Whether an event is named by its message, for want of a name of its own.
    pub is_anonymous: bool,
    /// Whether `tracing-log` passes the `log` crate's records through it.
    is_for_log: bool,
    /// How many more spans must be brief before the site is, or [`OUTLASTS`].
    probation: AtomicU8,
    next: OnceBox<Callsite>,
}

impl Callsite {
    /// `None` in a signal handler that interrupted the interning of a string.
    #[inline(always)]
    pub fn of(metadata: &'static Metadata<'static>) -> Option<&'static Self> {
        let address = std::ptr::from_ref(metadata).addr() as u64;
        let mut link = &BUCKETS[super::spread(address, BUCKET_BITS)];
        loop {
            let callsite = link.get().or_else(|| Self::append(link, metadata))?;
            if std::ptr::eq(callsite.metadata, metadata) {
                return Some(callsite);
            }
            link = &callsite.next;
        }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        BUCKETS.iter().flat_map(|first| std::iter::successors(first.get(), |it| it.next.get()))
    }

    /// The label of one of its events. A `log` record has its target in a field.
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
        self.probation.load(Relaxed) != 0
    }

    /// Learns from a span that has closed. A site that has settled is not written to again.
    #[inline(always)]
    pub fn learn(&self, outlasted: bool) {
        match (self.probation.load(Relaxed), outlasted) {
            (OUTLASTS, _) | (0, false) => {}
            (_, true) => self.probation.store(OUTLASTS, Relaxed),
            (left, false) => self.probation.store(left - 1, Relaxed),
        }
    }

    /// Gives whichever site ends up at `link`, which is another thread's if that was faster.
    #[cold]
    fn append(
        link: &'static OnceBox<Self>,
        metadata: &'static Metadata<'static>,
    ) -> Option<&'static Self> {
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
        let (probation, next) = (AtomicU8::new(PROBATION), OnceBox::new());
        let callsite = Self { metadata, label, keys, is_anonymous, is_for_log, probation, next };
        let _ = link.set(Box::new(callsite));
        link.get()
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
