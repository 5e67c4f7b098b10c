//! A recording as events instead of bytes.

use super::TraceStream;
use fxtrace_format::Reader;
use fxtrace_format::reader::{ReadError, Tables};
use fxtrace_format::record::{Event, EventKind, Record, Value};
use std::borrow::Cow;

/// An event with its strings and thread resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodedEvent<'a> {
    /// What happened.
    pub kind: EventKind,
    /// When, on `CLOCK_BOOTTIME`.
    pub time_ns: u64,
    /// In which process.
    pub pid: u64,
    /// On which thread or track.
    pub tid: u64,
    /// The category.
    pub category: Cow<'a, str>,
    /// The name. An end has its begin's only if that was a literal.
    pub name: Cow<'a, str>,
    /// The id of a flow or async span.
    pub id: u64,
    /// The arguments.
    pub arguments: Vec<(Cow<'a, str>, DecodedValue<'a>)>,
}

/// An argument's value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are their types")]
pub enum DecodedValue<'a> {
    Null,
    Bool(bool),
    Signed(i64),
    /// Also pointers, pids and tids.
    Unsigned(u64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

impl TraceStream {
    /// Calls `listener` with each event as it arrives, until the recording ends. Each thread's events
    /// are in order.
    pub fn for_each_event(self, mut listener: impl FnMut(DecodedEvent)) -> Result<(), ReadError> {
        let mut reader = Reader::new(self);
        while let Some(entry) = reader.next()? {
            if let Record::Event(event) = entry.record {
                listener(decode(event, entry.tables));
            }
        }
        Ok(())
    }
}

fn decode<'a>(event: Event<'a>, tables: &'a Tables) -> DecodedEvent<'a> {
    let value = |value| match value {
        Value::Null | Value::Unknown => DecodedValue::Null,
        Value::Bool(value) => DecodedValue::Bool(value),
        Value::I32(value) => DecodedValue::Signed(value.into()),
        Value::I64(value) => DecodedValue::Signed(value),
        Value::U32(value) => DecodedValue::Unsigned(value.into()),
        Value::U64(value) | Value::Pointer(value) | Value::Koid(value) => {
            DecodedValue::Unsigned(value)
        }
        Value::Double(value) => DecodedValue::Float(value),
        Value::String(text) => DecodedValue::Text(tables.text(text)),
        Value::Blob(bytes) => DecodedValue::Bytes(bytes),
    };
    let thread = tables.thread(event.thread);
    DecodedEvent {
        kind: event.kind,
        time_ns: tables.nanos(event.timestamp),
        pid: thread.pid,
        tid: thread.tid,
        category: tables.text(event.category),
        name: tables.text(event.name),
        id: event.detail,
        arguments: event
            .arguments
            .iter()
            .map(|it| (tables.text(it.name), value(it.value)))
            .collect(),
    }
}
