//! Makes a copy of an event that has no parent.
//!
//! An `Event` lends each of its values only during a call to a visitor. So the copy is built in nested
//! visits: each takes one more value and, while that is still lent, visits the event again for the next.

use std::error::Error;
use std::fmt::Debug;
use tracing_core::Event;
use tracing_core::field::{self, Field, Value, Visit};

/// Calls `then` with the copy.
#[cold]
pub(super) fn with_root_event(event: &Event, then: &dyn Fn(&Event)) {
    take_next_value(event, &[], then);
}

/// `values` holds, by field index, the values that have been taken so far.
fn take_next_value(event: &Event, values: &[Option<&dyn Value>], then: &dyn Fn(&Event)) {
    let mut visitor = NextValue { event, values, then, was_found: false };
    event.record(&mut visitor);
    if !visitor.was_found {
        let (fields, mut values) = (event.metadata().fields(), values.to_vec());
        values.resize(fields.len(), None);
        then(&Event::new_child_of(None, event.metadata(), &fields.value_set_all(&values)));
    }
}

struct NextValue<'a> {
    event: &'a Event<'a>,
    values: &'a [Option<&'a dyn Value>],
    then: &'a dyn Fn(&Event),
    was_found: bool,
}

impl NextValue<'_> {
    fn take(&mut self, field: &Field, value: &dyn Value) {
        if self.was_found || self.values.get(field.index()).is_some_and(Option::is_some) {
            return;
        }
        self.was_found = true;
        let mut values = self.values.to_vec();
        values.resize(values.len().max(field.index() + 1), None);
        values[field.index()] = Some(value);
        take_next_value(self.event, &values, self.then);
    }
}

macro_rules! take_each {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(&mut self, field: &Field, value: $type) {
            self.take(field, &value);
        })*
    };
}

impl Visit for NextValue<'_> {
    take_each! {
        record_f64: f64, record_i64: i64, record_u64: u64, record_i128: i128, record_u128: u128,
        record_bool: bool, record_str: &str, record_bytes: &[u8], record_error: &(dyn Error + 'static)
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.take(field, &field::debug(value));
    }
}
