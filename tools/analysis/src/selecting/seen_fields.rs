//! Says what a trace has instead, when no span matches a filter.

use crate::error::{Error, Result, listed};
use crate::scan::Visitor;
use crate::scope::Scope;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::fields::for_each_field;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind};
use fxtrace_format::stacks::Kinds;
use std::collections::{BTreeMap, BTreeSet};

const MAX_KEYS: usize = 1000;
const MAX_VALUES: usize = 8;
const MAX_VALUE_CHARACTERS: usize = 60;

/// The keys of the spans' fields, each with its first few values.
#[derive(Default)]
pub struct SeenFields(BTreeMap<Vec<u8>, BTreeSet<String>>);

impl SeenFields {
    /// The refusal of `scope`, whose fields nothing in `trace` has.
    pub fn no_match(&self, scope: &Scope, trace: &str) -> Error {
        let filter = &scope.fields;
        if let Some(absent) = filter.keys().find(|key| !self.0.contains_key(key.as_bytes())) {
            return self.no_such_field(absent, trace);
        }
        let examples = filter.keys().collect::<BTreeSet<_>>().into_iter().map(|key| {
            format!("{key} has values such as {}", listed(self.0[key.as_bytes()].iter().cloned()))
        });
        let examples = examples.collect::<Vec<_>>().join("; ");
        Error::Refused(format!("{trace} has no span for `{scope}`; {examples}"))
    }

    /// Refuses a `key` that no span in `trace` has.
    pub fn require(&self, key: &str, trace: &str) -> Result<()> {
        self.0.get(key.as_bytes()).map(drop).ok_or_else(|| self.no_such_field(key, trace))
    }

    fn no_such_field(&self, key: &str, trace: &str) -> Error {
        let keys = self.0.keys().map(|key| String::from_utf8_lossy(key).into_owned());
        let instead = match self.0.is_empty() {
            true => "it has no fields".to_owned(),
            false => format!("the fields are {}", listed(keys)),
        };
        Error::Refused(format!("no span in {trace} has a field `{key}`; {instead}"))
    }
}

impl Visitor for SeenFields {
    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        if event.kind == EventKind::Counter
            || tables.bytes(event.category) == OWN_CATEGORY.as_bytes()
        {
            return;
        }
        for_each_field(
            event.arguments,
            |it| tables.bytes(it),
            |key, value| {
                if !self.0.contains_key(key)
                    && self.0.len() < MAX_KEYS
                    && !key.starts_with(b"fxtrace.")
                {
                    self.0.insert(key.to_vec(), BTreeSet::new());
                }
                if let Some(values) = self.0.get_mut(key).filter(|values| values.len() < MAX_VALUES)
                {
                    values.insert(value.to_string().chars().take(MAX_VALUE_CHARACTERS).collect());
                }
            },
        );
    }
}
