//! What the SDK knows of each `tracing` call site, found by the address of its metadata.

use super::address_map::AddressMap;
use super::visit::TextField;
use crate::registry::{self, Literal, Table};
use crate::task::poll::Label;
use crate::write;
use fxtrace_format::categories::Level;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tracing_core::{Event, Interest, Metadata};

// The values of `Callsite::history`. Those between 0 and `NO_SPAN_CLOSED` count down the spans that must
// still close after one entry before the site is taken to be brief.
const BRIEF: u8 = 0;
const NO_SPAN_CLOSED: u8 = 64;
const SOME_OUTLAST: u8 = 65;
const ALL_OUTLAST: u8 = 66;

// The values of `Callsite::sighting`.
const UNREGISTERED: u8 = 0;
/// `tracing` registers a site when it first runs, so a span should have followed.
const REGISTERED_ONCE: u8 = 1;
/// The program's filters may have changed since the site ran.
const REGISTERED_AGAIN: u8 = 2;
const SPAN_CREATED: u8 = 3;

const LOG_TARGET: &str = "log.target";

static CALLSITES: AddressMap<Callsite> = AddressMap::new();

/// What the program's own layers say of a site: a copy of `tracing`'s `Interest` that can be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProgramInterest {
    Never = 1,
    Sometimes,
    Always,
}

impl From<Interest> for ProgramInterest {
    fn from(interest: Interest) -> Self {
        match (interest.is_never(), interest.is_always()) {
            (true, _) => Self::Never,
            (_, true) => Self::Always,
            _ => Self::Sometimes,
        }
    }
}

impl From<ProgramInterest> for Interest {
    fn from(interest: ProgramInterest) -> Self {
        match interest {
            ProgramInterest::Never => Self::never(),
            ProgramInterest::Sometimes => Self::sometimes(),
            ProgramInterest::Always => Self::always(),
        }
    }
}

/// An atomic `Option<ProgramInterest>`.
#[derive(Default)]
pub(super) struct StoredInterest(AtomicU8);

impl StoredInterest {
    #[inline]
    pub fn get(&self) -> Option<ProgramInterest> {
        use ProgramInterest::*;
        let number = self.0.load(Relaxed);
        [Never, Sometimes, Always].into_iter().find(|interest| *interest as u8 == number)
    }

    pub fn set(&self, interest: ProgramInterest) {
        self.0.store(interest as u8, Relaxed);
    }
}

pub(super) struct Callsite {
    pub metadata: &'static Metadata<'static>,
    pub label: Label,
    /// The name of each field, in the order of their indexes.
    pub keys: Box<[Literal]>,
    /// Whether an event is named by its message, for want of a name of its own.
    pub is_anonymous: bool,
    /// Whether `tracing-log` passes the `log` crate's records through this site.
    is_for_log: bool,
    /// Whether the site is an `enabled!`, which only asks a question.
    pub is_probe: bool,
    /// Absent unless a subscriber turns this site on for recordings.
    pub program_interest: StoredInterest,
    /// Whether the site's spans have lasted longer than one entry.
    history: AtomicU8,
    /// Whether the site's spans reach a layer that stands beside the program's filters.
    sighting: AtomicU8,
}

impl Callsite {
    /// `None` in a signal handler that interrupted the interning of a string.
    #[inline(always)]
    pub fn of(metadata: &'static Metadata<'static>) -> Option<&'static Self> {
        CALLSITES.get(metadata).or_else(|| Self::add(metadata))
    }

    /// `None` for a site that has not been registered, and for the metadata of a `log` record.
    #[inline]
    pub fn find(metadata: &Metadata) -> Option<&'static Self> {
        CALLSITES.get(metadata)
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

    #[inline(always)]
    pub fn is_recorded(&self) -> bool {
        crate::states::any_recording() && self.label.category.current_backends().is_some()
    }

    /// Replaces the interest that `tracing` has cached.
    pub fn set_interest(&self, interest: Interest) {
        self.metadata.callsite().0.set_interest(interest);
    }

    /// Whether the site's spans are worth a clock read at creation, which only an async span would use.
    #[inline(always)]
    pub fn may_outlast(&self) -> bool {
        self.history.load(Relaxed) != BRIEF
    }

    /// Whether every span so far has lasted longer than one entry, as an instrumented future's does.
    #[inline(always)]
    pub fn always_outlasts(&self) -> bool {
        self.history.load(Relaxed) == ALL_OUTLAST
    }

    /// Learns from a span that has closed. A site whose spans are all alike is not written to again.
    #[inline(always)]
    pub fn learn(&self, outlasted: bool) {
        let history = match (self.history.load(Relaxed), outlasted) {
            (SOME_OUTLAST, _) | (ALL_OUTLAST, true) | (BRIEF, false) => return,
            (NO_SPAN_CLOSED, true) => ALL_OUTLAST,
            (ALL_OUTLAST, false) | (_, true) => SOME_OUTLAST,
            (left, false) => left - 1,
        };
        self.history.store(history, Relaxed);
    }

    pub fn note_registration(&self) {
        let next = |sighting| (sighting < REGISTERED_AGAIN).then_some(sighting + 1);
        let _ = self.sighting.try_update(Relaxed, Relaxed, next);
    }

    #[inline(always)]
    pub fn note_span(&self) {
        if self.sighting.load(Relaxed) != SPAN_CREATED {
            self.sighting.store(SPAN_CREATED, Relaxed);
        }
    }

    /// Whether the program's filters keep this site's spans from recordings, if that is known.
    pub fn is_filtered_out(&self) -> Option<bool> {
        match (self.program_interest.get(), self.sighting.load(Relaxed)) {
            (Some(_), _) | (_, SPAN_CREATED) => Some(false),
            (_, REGISTERED_ONCE) => Some(true),
            _ => None,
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
        let callsite = Self {
            metadata,
            label,
            keys,
            is_anonymous,
            is_for_log,
            is_probe: is_probe(metadata),
            program_interest: StoredInterest::default(),
            history: AtomicU8::new(NO_SPAN_CLOSED),
            sighting: AtomicU8::new(UNREGISTERED),
        };
        Some(CALLSITES.insert(metadata, callsite))
    }
}

fn intern(table: &mut Table, text: &'static str) -> Literal {
    Literal::new(text, table.name(text.as_bytes()).unwrap_or(0))
}

/// `span_enabled!` and `event_enabled!` differ from a span and an event only by their name, which is
/// `enabled FILE:LINE`.
fn is_probe(metadata: &Metadata) -> bool {
    let place = metadata.name().strip_prefix("enabled ").zip(metadata.file());
    place.is_some_and(|(place, file)| place.starts_with(file))
        || !metadata.is_span() && !metadata.is_event()
}

#[inline]
pub(super) fn level(metadata: &Metadata) -> Level {
    convert(*metadata.level())
}

#[inline]
pub(super) fn convert(level: tracing_core::Level) -> Level {
    match level {
        tracing_core::Level::ERROR => Level::Error,
        tracing_core::Level::WARN => Level::Warn,
        tracing_core::Level::INFO => Level::Info,
        tracing_core::Level::DEBUG => Level::Debug,
        _ => Level::Trace,
    }
}
