//! Masks and drops arguments, before a trace is shared.

use crate::events;
use fxtrace_format::conventions::{MESSAGE_ARGUMENT, OWN_CATEGORY};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Argument, Arguments, Blob, Event, EventKind, Record, Value};
use fxtrace_format::redact::Redactor;
use std::collections::BTreeSet;

/// How many of the keys that were found are remembered.
const MAX_FOUND_KEYS: usize = 1000;
const NAME_OF_DROPPED_MESSAGE: &str = "log";

/// What to take out of the arguments. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Scrubbing {
    /// Masks the values of the well-known secret keys, and of these.
    pub redact: Option<Vec<String>>,
    /// Drops the arguments with these keys. An empty list drops them all, and log messages and blobs.
    pub drop: Option<Vec<String>>,
}

/// What a [`Scrubbing`] took out.
#[derive(Debug, Default)]
pub struct Scrubbed {
    /// How many records were changed or left out.
    pub records: u64,
    /// The keys whose values were masked or dropped.
    pub keys: BTreeSet<String>,
    /// The keys that were asked for and matched nothing.
    pub unmatched: Vec<String>,
}

impl Scrubbed {
    fn found(&mut self, key: &[u8]) {
        let key = String::from_utf8_lossy(key);
        if self.keys.len() < MAX_FOUND_KEYS && !self.keys.contains(&*key) {
            self.keys.insert(key.into_owned());
        }
    }
}

pub(super) struct Scrubber {
    asked_for: Vec<String>,
    /// Also has the keys to drop, which may turn up inside another argument's text.
    masked: Redactor,
    dropped: Redactor,
    drops_all: bool,
    scrubbed: Scrubbed,
}

impl Scrubber {
    /// `None` if `scrubbing` takes out nothing.
    pub fn new(scrubbing: &Scrubbing) -> Option<Self> {
        let Scrubbing { redact, drop } = scrubbing;
        let asked_for: Vec<_> = redact.iter().chain(drop).flatten().cloned().collect();
        (redact.is_some() || drop.is_some()).then(|| Self {
            masked: Redactor::new(&asked_for, redact.is_some()),
            dropped: Redactor::new(drop.as_deref().unwrap_or_default(), false),
            drops_all: drop.as_ref().is_some_and(Vec::is_empty),
            asked_for,
            scrubbed: Scrubbed::default(),
        })
    }

    /// `event` after scrubbing, as [`events::hold`] writes it, unless it stays as it is.
    pub fn event(&mut self, event: &Event, tables: &Tables) -> Option<Vec<u64>> {
        // A counter is nothing but its numbers, and tracing's own notes hold none of the program's data.
        if event.kind == EventKind::Counter
            || tables.bytes(event.category) == OWN_CATEGORY.as_bytes()
        {
            return None;
        }
        let (mut storage, inline) = (events::NO_ARGUMENTS, Tables::default());
        let mut event = events::detached(event, tables, &mut storage, |_| {});
        let is_log = event.kind == EventKind::Instant
            && matches!(inline.argument(event.arguments, MESSAGE_ARGUMENT),
                Some(Value::String(text)) if inline.bytes(text).starts_with(inline.bytes(event.name)));
        let loses_message =
            is_log && (self.drops_all || self.masked.matches(MESSAGE_ARGUMENT.as_bytes()));
        if loses_message {
            event.name = NAME_OF_DROPPED_MESSAGE.into();
        }
        let kept: Vec<_> = event.arguments.iter().filter(|one| self.keeps(one, &inline)).collect();
        let is_changed = loses_message || kept.len() < event.arguments.len();
        // Tracing's own arguments tie polls to tasks, so a key such as `task` must not mask them.
        let is_secret = |key| !is_own(inline.bytes(key)) && self.masked.matches(inline.bytes(key));
        let (event, mut words) = (Event { arguments: Arguments::new(&kept), ..event }, Vec::new());
        let found = |key: &[u8]| self.scrubbed.found(key);
        if !self.masked.event_with(&event, |text| inline.bytes(text), is_secret, found, &mut words)
        {
            if !is_changed {
                return None;
            }
            events::hold(&event, &inline, &mut words);
        }
        self.scrubbed.records += 1;
        Some(words)
    }

    /// Whether a record that is not an event can be shared. Only other tools write those that cannot.
    pub fn keeps_record(&mut self, record: &Record, tables: &Tables) -> bool {
        let has_secret = |text| self.masked.text(text, |_| {}).is_some();
        let has_secrets = |arguments: Arguments| {
            arguments.iter().any(|Argument { name, value }| {
                self.masked.matches(tables.bytes(name))
                    || matches!(value, Value::String(text) if self.masked.text(tables.bytes(text), |_| {}).is_some())
            })
        };
        let is_left_out = match record {
            Record::Log(log) => self.drops_all || has_secret(log.message),
            Record::UserspaceObject(object) => self.drops_all || has_secrets(object.arguments),
            Record::LargeBlob(blob) => {
                self.drops_all || blob.metadata.is_some_and(|about| has_secrets(about.arguments))
            }
            Record::Blob(blob) => self.drops_all && blob.kind != Blob::PERFETTO,
            _ => false,
        };
        self.scrubbed.records += u64::from(is_left_out);
        !is_left_out
    }

    pub fn finish(self) -> Scrubbed {
        let is_unmatched = |wanted: &String| {
            let matcher = Redactor::new(&[wanted], false);
            !self.scrubbed.keys.iter().any(|key| matcher.matches(key.as_bytes()))
        };
        let unmatched = self.asked_for.into_iter().filter(is_unmatched).collect();
        Scrubbed { unmatched, ..self.scrubbed }
    }

    fn keeps(&mut self, argument: &Argument, tables: &Tables) -> bool {
        let key = tables.bytes(argument.name);
        // The fields that did not fit in an event are the one text among tracing's own arguments.
        let is_structure = is_own(key) && !matches!(argument.value, Value::String(_));
        let is_kept = is_structure || !(self.drops_all || self.dropped.matches(key));
        if !is_kept {
            self.scrubbed.found(key);
        }
        is_kept
    }
}

/// Whether `key` is one that tracing adds, such as `fxtrace.task`.
fn is_own(key: &[u8]) -> bool {
    key.strip_prefix(OWN_CATEGORY.as_bytes()).is_some_and(|rest| rest.starts_with(b"."))
}
