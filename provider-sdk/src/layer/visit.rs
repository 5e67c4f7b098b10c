//! Turns `tracing`'s fields into typed arguments.

use crate::registry::Literal;
use crate::task::fields::Fields;
use fxtrace_format::record::Value;
use std::error::Error;
use std::fmt;
use tracing_core::field::{Field, Visit};

pub(super) struct Collector<'a> {
    pub fields: &'a mut Fields,
    /// The call site's keys, by field index.
    pub keys: &'a [Literal],
}

impl Collector<'_> {
    #[inline(always)]
    fn key(&self, field: &Field) -> Literal {
        self.keys.get(field.index()).copied().unwrap_or_else(|| Literal::inline(field.name()))
    }

    #[inline(always)]
    fn push(&mut self, field: &Field, value: Value) {
        self.fields.push(self.key(field), value);
    }
}

impl Visit for Collector<'_> {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field, Value::Double(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field, Value::I64(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field, Value::U64(value));
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        match value.try_into() {
            Ok(narrow) => self.record_i64(field, narrow),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        match value.try_into() {
            Ok(narrow) => self.record_u64(field, narrow),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, Value::Bool(value));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push(field, Value::String(value.into()));
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.push(field, Value::Blob(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        /// An error that is its own source must not hang the program.
        const MAX_CAUSES: usize = 16;
        let causes = fmt::from_fn(|formatter| {
            std::iter::successors(value.source(), |cause| (*cause).source())
                .take(MAX_CAUSES)
                .try_for_each(|cause| write!(formatter, ": {cause}"))
        });
        self.fields.push_formatted(self.key(field), format_args!("{value}{causes}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.fields.push_formatted(self.key(field), format_args!("{value:?}"));
    }
}

/// Passes the text of the named field to a function, and formats no other field.
pub(super) struct TextField<F>(pub &'static str, pub F);

impl<F: FnMut(&str)> Visit for TextField<F> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == self.0 {
            (self.1)(value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
