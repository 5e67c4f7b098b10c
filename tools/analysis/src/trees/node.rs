//! A span as a walk shows it.

use crate::events;
use crate::names::{Name, Names};
use crate::timeline::{Ending, Span};
use fxtrace_format::conventions::{
    CONTINUED_ARGUMENT, END_LOST_ARGUMENT, MORE_FIELDS_ARGUMENT, UNFINISHED_ARGUMENT,
};
use fxtrace_format::fields::{FieldValue, for_each_listed};
use fxtrace_format::record::{Argument, Event, StringRef, Value};

/// How the names of the arguments and instants that tracing itself adds begin.
pub(super) const OWN_PREFIX: &[u8] = b"fxtrace.";

/// A field's name and value. Any text in the value is inline.
pub type Field<'a> = (&'a [u8], Value<'a>);

pub struct Node {
    pub span: Span,
    pub category: Name,
    /// How many spans are around it on its thread.
    pub depth: u64,
    /// The events that carry its fields, as [`events::hold`] writes them.
    pub(super) events: Vec<u64>,
}

impl Node {
    /// The program's own fields, each with its last value.
    pub fn fields(&self) -> Vec<Field<'_>> {
        user_fields(events::held(&self.events))
    }

    /// Its `otel.name`, or else its name.
    pub fn name(&self, names: &Names) -> String {
        match events::held(&self.events).next().map(|begin| begin.name) {
            Some(StringRef::Inline(name)) if self.span.label == Name::OTHER => {
                String::from_utf8_lossy(name).into()
            }
            _ => names.text(self.span.label),
        }
    }

    /// For a span whose end is not its real one: the flag that says so.
    pub fn end_flag(&self) -> Option<Field<'static>> {
        let name = match self.span.ending {
            Ending::Seen => return None,
            Ending::Lost => END_LOST_ARGUMENT,
            Ending::Abandoned | Ending::Open => UNFINISHED_ARGUMENT,
        };
        Some((name.as_bytes(), Value::Bool(true)))
    }
}

/// Whether tracing itself adds the argument called `name`.
pub(super) fn is_own_argument(name: &[u8]) -> bool {
    let is_for_users =
        [MORE_FIELDS_ARGUMENT, CONTINUED_ARGUMENT].iter().any(|it| it.as_bytes() == name);
    name.starts_with(OWN_PREFIX) && !is_for_users
}

/// The program's own arguments of held events, each with its last value.
pub fn user_fields<'a>(held: impl IntoIterator<Item = Event<'a>>) -> Vec<Field<'a>> {
    let mut fields: Vec<Field> = Vec::new();
    let mut set = |name, value| match fields.iter_mut().find(|(known, _)| *known == name) {
        Some(field) => field.1 = value,
        None if is_own_argument(name) => {}
        None => fields.push((name, value)),
    };
    for Argument { name, value } in held.into_iter().flat_map(|event| event.arguments.iter()) {
        let name = if let StringRef::Inline(name) = name { name } else { &[] };
        match value {
            Value::String(StringRef::Inline(list)) if name == MORE_FIELDS_ARGUMENT.as_bytes() => {
                for_each_listed(list, &mut |name, value| {
                    if let FieldValue::Text(text) = value {
                        set(name, Value::String(StringRef::Inline(text)));
                    }
                });
            }
            value => set(name, value),
        }
    }
    fields
}
