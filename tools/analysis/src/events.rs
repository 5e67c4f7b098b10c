//! Events apart from the tables of the trace that they came from.

use fxtrace_format::reader::Tables;
use fxtrace_format::record::{
    AnyRefs, Argument, Arguments, Event, EventKind, MAX_ARGUMENTS, StringRef, Value,
};
use serde_json::{Map, Value as Json};

/// Room for the arguments of an event that [`detached`] makes.
pub type ArgumentStorage<'a> = [Argument<'a>; MAX_ARGUMENTS];
pub const NO_ARGUMENTS: ArgumentStorage = [Argument::new("", Value::Null); MAX_ARGUMENTS];

/// `event` with its references inline and its times in nanoseconds. `edit` sees each argument.
pub fn detached<'a>(
    event: &Event<'a>,
    tables: &'a Tables,
    storage: &'a mut ArgumentStorage<'a>,
    mut edit: impl FnMut(&mut Argument<'a>),
) -> Event<'a> {
    let inline = |string| StringRef::Inline(tables.bytes(string));
    for (slot, argument) in storage.iter_mut().zip(event.arguments.iter()) {
        let value = match argument.value {
            Value::String(text) => Value::String(inline(text)),
            value => value,
        };
        *slot = Argument { name: inline(argument.name), value };
        edit(slot);
    }
    Event {
        kind: event.kind,
        timestamp: tables.nanos(event.timestamp),
        thread: tables.thread(event.thread).into(),
        category: inline(event.category),
        name: inline(event.name),
        arguments: Arguments::new(&storage[..event.arguments.len()]),
        detail: match event.kind {
            EventKind::Complete => tables.nanos(event.detail),
            _ => event.detail,
        },
    }
}

/// Appends the [`detached`] form of `event` to `words`. If its strings are too long to stand in one
/// record, it loses its arguments, and then its category.
pub fn hold(event: &Event, tables: &Tables, words: &mut Vec<u64>) {
    let mut storage = NO_ARGUMENTS;
    let whole = detached(event, tables, &mut storage, |_| {});
    let bare = Event { arguments: Arguments::NONE, ..whole };
    let name = fxtrace_format::words::cut_text(
        tables.bytes(event.name),
        fxtrace_format::record::MAX_STRING_BYTES,
    );
    let least = Event { category: StringRef::EMPTY, name: StringRef::Inline(name), ..bare };
    let held = [whole, bare, least].iter().any(|form| form.encode(words).is_ok());
    debug_assert!(held, "a name alone always fits");
}

/// The event that [`hold`] wrote. It needs no tables but the default ones.
pub fn held(words: &[u64]) -> Option<Event<'_>> {
    Event::decode(words, &AnyRefs).ok().flatten()
}

/// Adds `arguments` to a JSON object, where they replace any of the same name.
pub fn add_as_json(arguments: Arguments, tables: &Tables, object: &mut Map<String, Json>) {
    for argument in arguments.iter() {
        let value = match argument.value {
            Value::Null | Value::Unknown => Json::Null,
            Value::I32(number) => number.into(),
            Value::U32(number) => number.into(),
            Value::I64(number) => number.into(),
            Value::U64(number) | Value::Koid(number) => number.into(),
            Value::Double(number) if number.is_finite() => number.into(),
            Value::Double(number) => number.to_string().into(),
            Value::String(text) => tables.text(text).into(),
            Value::Pointer(address) => format!("{address:#x}").into(),
            Value::Bool(value) => value.into(),
            Value::Blob(bytes) => format!("({} bytes)", bytes.len()).into(),
        };
        object.insert(tables.text(argument.name).into_owned(), value);
    }
}

/// Removes the arguments that tracing itself adds to a span.
pub fn remove_own_arguments(object: &mut Map<String, Json>) {
    use fxtrace_format::conventions::{
        CONTINUED_ARGUMENT, END_LOST_ARGUMENT, PARENT_ARGUMENT, TASK_ARGUMENT,
    };
    for name in [TASK_ARGUMENT, PARENT_ARGUMENT, END_LOST_ARGUMENT, CONTINUED_ARGUMENT] {
        object.remove(name);
    }
}
