//! Arguments that are kept until an event can carry them.

use crate::registry::Literal;
use crate::states::Backends;
use crate::write::{self, Serials};
use arrayvec::ArrayVec;
use fxtrace_format::conventions::MORE_FIELDS_ARGUMENT;
use fxtrace_format::record::{
    Argument, Event, MAX_ARGUMENTS, MAX_STRING_BYTES, StoredArguments, StringRef, Value,
};
use fxtrace_format::words::{WORD_BYTES, cut_text};
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How much memory a cleared [`Fields`] keeps for its next use.
const KEPT_BYTES: usize = 1024;
/// A key of this length still fits in one argument together with the longest value.
const MAX_KEY_BYTES: usize = 512;

/// The two places where a task is drawn. Each value is written once to each of them.
#[derive(Clone, Copy)]
pub(crate) enum Timeline {
    Polls = 1,
    AsyncSpan = 2,
}

struct Field {
    key: Literal,
    /// A bit for each [`Timeline`] that the value has been written to.
    written_to: u8,
}

/// The latest value of each key.
#[derive(Default)]
pub(crate) struct Fields {
    fields: Vec<Field>,
    /// One for each field.
    arguments: StoredArguments,
    /// Room to format a value in.
    text: Vec<u8>,
}

#[cfg_attr(not(feature = "tracing"), allow(dead_code))]
impl Fields {
    pub const fn new() -> Self {
        Self { fields: Vec::new(), arguments: StoredArguments::new(), text: Vec::new() }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.fields.clear();
        self.arguments.clear(KEPT_BYTES / WORD_BYTES);
    }

    #[inline(always)]
    pub fn push(&mut self, key: Literal, value: Value) {
        self.arguments.push(cut_to_fit(key, value));
        self.fields.push(Field { key, written_to: 0 });
    }

    pub fn push_formatted(&mut self, key: Literal, text: fmt::Arguments) {
        let mut out = BoundedText { end: MAX_STRING_BYTES, bytes: &mut self.text };
        // Without a recording this `Debug` code might never run, so its panic must not end the program.
        if catch_unwind(AssertUnwindSafe(|| out.write_fmt(text))).is_err() {
            let _ = out.write_str("<formatting panicked>");
        }
        self.arguments.push(cut_to_fit(key, Value::String(StringRef::Inline(&self.text))));
        self.fields.push(Field { key, written_to: 0 });
        self.text.clear();
        self.text.shrink_to(KEPT_BYTES);
    }

    /// Copies from `older` each field whose key is absent here, so that newer values replace older ones.
    pub fn fill_from(&mut self, older: &Self) {
        for (field, argument) in older.iter() {
            if self.fields.iter().all(|newer| newer.key.text != field.key.text) {
                self.arguments.push(argument);
                self.fields.push(Field { ..*field });
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        let at = self.fields.iter().position(|field| field.key.text == key)?;
        self.arguments.get().iter().nth(at).map(|argument| argument.value)
    }

    #[inline]
    pub fn has_unwritten(&self, timeline: Timeline) -> bool {
        self.fields.iter().any(|field| field.is_unwritten(timeline))
    }

    /// The fast case of [`Self::with_unwritten`]: writes `event` with `first` and every field. Gives
    /// `None` if a field is already on `timeline`, or if the thread's chunk cannot take the event as it is.
    #[inline(always)]
    pub fn try_write<const N: usize>(
        &self,
        timeline: Timeline,
        backends: Backends,
        event: Event,
        first: [Argument; N],
    ) -> Option<Serials> {
        let is_simple = N + self.fields.len() <= MAX_ARGUMENTS
            && self.fields.iter().all(|field| field.is_unwritten(timeline));
        let event = event.with_arguments((first, self.arguments.get()));
        if is_simple { write::try_plain(backends, event) } else { None }
    }

    /// Calls `then` with `first` and the fields that have not been written to `timeline`.
    pub fn with_unwritten<T>(
        &self,
        timeline: Timeline,
        first: &[Argument],
        then: impl FnOnce(&[Argument]) -> T,
    ) -> T {
        let mut overflow = String::new();
        let mut list: ArrayVec<_, MAX_ARGUMENTS> = first.iter().copied().collect();
        let count = self.fields.iter().filter(|field| field.is_unwritten(timeline)).count();
        let overflows = count > list.remaining_capacity();
        for (field, argument) in self.iter().filter(|(field, _)| field.is_unwritten(timeline)) {
            match list.remaining_capacity() > usize::from(overflows) {
                true => list.push(argument),
                false => describe(&mut overflow, field.key.text, argument.value),
            }
        }
        if overflows {
            list.push(Argument::new(
                MORE_FIELDS_ARGUMENT,
                Value::String(overflow.trim_end().into()),
            ));
        }
        then(&list)
    }

    #[inline]
    pub fn mark_written(&mut self, timeline: Timeline) {
        self.fields.iter_mut().for_each(|field| field.written_to |= timeline as u8);
    }

    fn iter(&self) -> impl Iterator<Item = (&Field, Argument<'_>)> {
        self.fields.iter().zip(self.arguments.get().iter())
    }
}

impl Field {
    #[inline(always)]
    fn is_unwritten(&self, timeline: Timeline) -> bool {
        self.written_to & timeline as u8 == 0
    }
}

#[inline(always)]
fn cut_to_fit(key: Literal, value: Value) -> Argument {
    let value = match value {
        Value::String(text) => Value::String(text.cut(MAX_STRING_BYTES)),
        Value::Blob(bytes) => Value::Blob(&bytes[..bytes.len().min(MAX_STRING_BYTES)]),
        value => value,
    };
    Argument { name: key.reference().cut(MAX_KEY_BYTES), value }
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

/// Discards the text that no event could hold. Writing never fails, since a `Debug` may unwrap the result.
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
