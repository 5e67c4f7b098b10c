//! Copies of events that need no string or thread tables, so that they can be kept for later.

use fxtrace_format::reader::Tables;
use fxtrace_format::record::{
    AnyRefs, Argument, Arguments, Event, EventKind, MAX_ARGUMENTS, MAX_STRING_BYTES, StringRef,
    Value, split_records,
};
use fxtrace_format::words::cut_text;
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
    let name = cut_text(tables.bytes(event.name), MAX_STRING_BYTES);
    let least = Event { category: StringRef::EMPTY, name: StringRef::Inline(name), ..bare };
    let held = [whole, bare, least].iter().any(|form| form.encode(words).is_ok());
    debug_assert!(held, "a name alone always fits");
}

/// Like [`hold`], for a caller that wants only the arguments.
#[inline(always)]
pub fn hold_if_arguments(event: &Event, tables: &Tables, words: &mut Vec<u64>) {
    if !event.arguments.is_empty() {
        hold(event, tables, words);
    }
}

/// The events that [`hold`] wrote. They need no tables but the default ones.
pub fn held(words: &[u64]) -> impl Iterator<Item = Event<'_>> {
    split_records(words).filter_map(|record| Event::decode(record, &AnyRefs).ok().flatten())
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

/// The arguments of all the events in some lists of held words.
pub fn held_arguments<'a>(lists: impl IntoIterator<Item = &'a [u64]>) -> Map<String, Json> {
    let mut object = Map::new();
    for event in lists.into_iter().flat_map(held) {
        add_as_json(event.arguments, &Tables::default(), &mut object);
    }
    object
}
