//! Reads an event's fields.

use crate::conventions::MORE_FIELDS_ARGUMENT;
use crate::record::{Arguments, StringRef, Value};
use std::fmt;

/// A field's value, without the difference between the widths of numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are their types")]
pub enum FieldValue<'a> {
    /// Without the quotes that `Debug` puts around a string.
    Text(&'a [u8]),
    Integer(i128),
    Float(f64),
    Bool(bool),
}

impl<'a> FieldValue<'a> {
    /// The value of a string argument.
    pub fn of_text(text: &'a [u8]) -> Self {
        Self::Text(match text {
            [b'"', inner @ .., b'"'] => inner,
            text => text,
        })
    }
}

impl fmt::Display for FieldValue<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => String::from_utf8_lossy(text).fmt(formatter),
            Self::Integer(number) => number.fmt(formatter),
            Self::Float(number) => number.fmt(formatter),
            Self::Bool(value) => value.fmt(formatter),
        }
    }
}

/// Calls `each` with the key and value of each field, including the fields
/// that did not fit in the event's arguments. `strings` looks up a string.
#[inline]
pub fn for_each_field<'a>(
    arguments: Arguments<'a>,
    strings: impl Fn(StringRef<'a>) -> &'a [u8],
    mut each: impl FnMut(&[u8], FieldValue),
) {
    arguments.iter().for_each(|argument| {
        let key = strings(argument.name);
        let value = match argument.value {
            Value::String(text) if key == MORE_FIELDS_ARGUMENT.as_bytes() => {
                return for_each_listed(strings(text), &mut |key, value| each(key, value));
            }
            Value::String(text) => FieldValue::of_text(strings(text)),
            Value::I32(number) => FieldValue::Integer(number.into()),
            Value::U32(number) => FieldValue::Integer(number.into()),
            Value::I64(number) => FieldValue::Integer(number.into()),
            Value::U64(number) | Value::Koid(number) | Value::Pointer(number) => {
                FieldValue::Integer(number.into())
            }
            Value::Double(number) => FieldValue::Float(number),
            Value::Bool(value) => FieldValue::Bool(value),
            Value::Null | Value::Blob(_) | Value::Unknown => return,
        };
        each(key, value);
    });
}

/// Reads a list such as `count=3 path="/a b"`.
#[cold]
pub fn for_each_listed<'a>(list: &'a [u8], each: &mut dyn FnMut(&'a [u8], FieldValue<'a>)) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let items = list.split(|byte| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        *byte == b' ' && !is_quoted
    });
    for item in items {
        if let Some(at) = memchr::memchr(b'=', item) {
            each(&item[..at], FieldValue::of_text(&item[at + 1..]));
        }
    }
}
