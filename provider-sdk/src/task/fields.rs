//! Arguments that are kept until an event can carry them.

use arrayvec::ArrayVec;
use fxtrace_format::record::{Argument, MAX_ARGUMENTS, MAX_STRING_BYTES, StringRef, Value};
use fxtrace_format::words::cut_text;
use std::fmt::{self, Write};
use std::ops::Range;

/// The argument that holds, as text, the fields past FXT's limit.
const OVERFLOW_ARGUMENT: &str = "fxtrace.more";
/// A store that is reused gives back the memory of a longer text.
const KEPT_TEXT_BYTES: usize = 1024;

/// The arguments of one event.
pub(crate) type ArgumentList<'a> = ArrayVec<Argument<'a>, MAX_ARGUMENTS>;

/// A literal, and how events refer to it.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub text: &'static str,
    pub reference: StringRef<'static>,
}

/// The two timelines of a task, each of which shows every value once.
#[derive(Clone, Copy)]
pub(crate) enum Audience {
    Polls = 1,
    Life = 2,
}

enum Stored {
    Plain(Value<'static>),
    Text(Range<usize>),
    Bytes(Range<usize>),
}

struct Field {
    key: Key,
    value: Stored,
    /// The [`Audience`]s that have been given this value.
    shown: u8,
}

/// The latest value of each key.
#[derive(Default)]
pub(crate) struct Fields {
    fields: Vec<Field>,
    bytes: Vec<u8>,
}

#[cfg_attr(not(feature = "tracing"), allow(dead_code))]
impl Fields {
    pub const fn new() -> Self {
        Self { fields: Vec::new(), bytes: Vec::new() }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.fields.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_TEXT_BYTES);
    }

    #[inline]
    pub fn push(&mut self, key: Key, value: Value) {
        let value = match value {
            Value::String(StringRef::Inline(text)) => Stored::Text(self.store(text)),
            Value::Blob(bytes) => Stored::Bytes(self.store(bytes)),
            Value::I32(it) => Stored::Plain(Value::I32(it)),
            Value::U32(it) => Stored::Plain(Value::U32(it)),
            Value::I64(it) => Stored::Plain(Value::I64(it)),
            Value::U64(it) => Stored::Plain(Value::U64(it)),
            Value::Double(it) => Stored::Plain(Value::Double(it)),
            Value::Pointer(it) => Stored::Plain(Value::Pointer(it)),
            Value::Koid(it) => Stored::Plain(Value::Koid(it)),
            Value::Bool(it) => Stored::Plain(Value::Bool(it)),
            Value::Null | Value::Unknown | Value::String(_) => Stored::Plain(Value::Null),
        };
        self.fields.push(Field { key, value, shown: 0 });
    }

    pub fn push_formatted(&mut self, key: Key, text: fmt::Arguments) {
        let start = self.bytes.len();
        let _ =
            BoundedText { end: start + MAX_STRING_BYTES, bytes: &mut self.bytes }.write_fmt(text);
        self.fields.push(Field { key, value: Stored::Text(start..self.bytes.len()), shown: 0 });
    }

    /// Adds the fields of `older` that this has no value for, which is how a value is replaced.
    pub fn fill_from(&mut self, older: &Self) {
        for field in &older.fields {
            if self.get(field.key.text).is_none() {
                self.push(field.key, older.value(field));
                self.fields.last_mut().into_iter().for_each(|copy| copy.shown = field.shown);
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.fields.iter().find(|field| field.key.text == key).map(|field| self.value(field))
    }

    #[inline]
    pub fn has_news_for(&self, audience: Audience) -> bool {
        self.fields.iter().any(|field| field.shown & audience as u8 == 0)
    }

    /// Calls `then` with `first` and the fields that `audience` has not been shown.
    #[inline(always)]
    pub fn with_news<T>(
        &self,
        audience: Audience,
        first: &[Argument],
        then: impl FnOnce(&[Argument]) -> T,
    ) -> T {
        let is_news = |field: &&Field| field.shown & audience as u8 == 0;
        let mut overflow = String::new();
        let mut list = ArgumentList::new();
        first.iter().for_each(|argument| list.push(*argument));
        let room = list.remaining_capacity();
        let overflows =
            self.fields.len() > room && self.fields.iter().filter(is_news).count() > room;
        for field in self.fields.iter().filter(is_news) {
            match list.remaining_capacity() > usize::from(overflows) {
                true => list.push(Argument { name: field.key.reference, value: self.value(field) }),
                false => describe(&mut overflow, field.key.text, self.value(field)),
            }
        }
        if overflows {
            list.push(Argument::new(OVERFLOW_ARGUMENT, Value::String(overflow.trim_end().into())));
        }
        then(&list)
    }

    pub fn mark_shown(&mut self, audience: Audience) {
        self.fields.iter_mut().for_each(|field| field.shown |= audience as u8);
    }

    fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(cut_text(bytes, MAX_STRING_BYTES));
        start..self.bytes.len()
    }

    #[inline]
    fn value(&self, field: &Field) -> Value<'_> {
        match &field.value {
            Stored::Plain(value) => *value,
            Stored::Text(range) => Value::String(StringRef::Inline(&self.bytes[range.clone()])),
            Stored::Bytes(range) => Value::Blob(&self.bytes[range.clone()]),
        }
    }
}

#[cold]
fn describe(out: &mut String, key: &str, value: Value) {
    let _ = match value {
        Value::String(StringRef::Inline(text)) => {
            write!(out, "{key}={:?} ", String::from_utf8_lossy(text))
        }
        Value::Blob(bytes) => write!(out, "{key}=\"{}\" ", bytes.escape_ascii()),
        Value::I32(it) => write!(out, "{key}={it} "),
        Value::U32(it) => write!(out, "{key}={it} "),
        Value::I64(it) => write!(out, "{key}={it} "),
        Value::U64(it) | Value::Koid(it) | Value::Pointer(it) => write!(out, "{key}={it} "),
        Value::Double(it) => write!(out, "{key}={it} "),
        Value::Bool(it) => write!(out, "{key}={it} "),
        Value::Null | Value::Unknown | Value::String(_) => write!(out, "{key} "),
    };
}

/// Discards what no event could hold. It does not fail, since a `Debug` may unwrap its writes.
struct BoundedText<'a> {
    bytes: &'a mut Vec<u8>,
    end: usize,
}

impl Write for BoundedText<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = cut_text(text.as_bytes(), self.end - self.bytes.len());
        self.bytes.extend_from_slice(kept);
        if kept.len() < text.len() {
            self.end = self.bytes.len();
        }
        Ok(())
    }
}
