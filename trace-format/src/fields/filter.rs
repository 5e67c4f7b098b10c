//! Decides whether a span's fields meet some conditions.

use super::parse::{Condition, FilterError, Operator, parse};
use super::value::{FieldValue, for_each_field};
use crate::record::{Arguments, StringRef};
use std::cmp::Ordering;
use std::fmt;
use std::ops::BitOrAssign;
use std::str::FromStr;

const TRACE_ID: &str = "trace_id";
const TRACEPARENT: &str = "traceparent";

/// Conditions such as `route=/order,status>=500`.
///
/// All must hold, except that several `=` on one key are alternatives. A condition holds only if the
/// span has the field. The default has no conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldFilter {
    /// Each with the bit that stands for it and its alternatives.
    conditions: Vec<(Condition, Met)>,
    all: Met,
}

/// The conditions that a span has met so far. Its fields can come with its begin and with its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Met(u32);

impl BitOrAssign for Met {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FieldFilter {
    /// One filter with the conditions of all `filters`.
    pub fn joined(filters: impl IntoIterator<Item = Self>) -> Result<Self, FilterError> {
        Self::new(filters.into_iter().flat_map(|it| it.conditions).map(|(condition, _)| condition))
    }

    fn new(conditions: impl IntoIterator<Item = Condition>) -> Result<Self, FilterError> {
        let mut filter = Self::default();
        for (condition, index) in conditions.into_iter().zip(0..) {
            let own_bit = Met(1u32.checked_shl(index).ok_or(FilterError::TooMany)?);
            let alternative = filter.conditions.iter().find(|(other, _)| {
                other.key == condition.key
                    && [other.operator, condition.operator] == [Operator::Equal; 2]
            });
            let bit = alternative.map_or(own_bit, |(_, bit)| *bit);
            filter.all |= bit;
            filter.conditions.push((condition, bit));
        }
        Ok(filter)
    }

    /// Whether there are no conditions, so that every span matches.
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// The key of each condition.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().map(|(condition, _)| condition.key.as_str())
    }

    /// Whether the filter asks for a request by its trace id.
    pub fn names_a_trace(&self) -> bool {
        self.conditions.iter().any(|(it, _)| it.key == TRACE_ID && it.operator == Operator::Equal)
    }

    /// The conditions that `arguments` meet. `strings` looks up a string.
    #[inline]
    pub fn met<'a>(
        &self,
        arguments: Arguments<'a>,
        strings: impl Fn(StringRef<'a>) -> &'a [u8],
    ) -> Met {
        let mut met = Met::default();
        if self.is_empty() {
            return met;
        }
        for_each_field(arguments, strings, |key, value| {
            for (condition, bit) in &self.conditions {
                let applies = condition.key.as_bytes() == key
                    || (key == TRACEPARENT.as_bytes() && condition.key == TRACE_ID);
                if applies && holds(condition, value) {
                    met |= *bit;
                }
            }
        });
        met
    }

    /// Whether a span that has `met` these conditions matches.
    #[inline]
    pub fn is_satisfied(&self, met: Met) -> bool {
        met == self.all
    }
}

fn holds(condition: &Condition, value: FieldValue) -> bool {
    let order = || compare(value, condition.value.as_bytes());
    let is_equal = || {
        let wanted = condition.value.as_bytes();
        match value {
            FieldValue::Text(text) if condition.key == TRACE_ID => {
                matches_pattern(&trace_id(wanted), &trace_id(text))
            }
            FieldValue::Text(text) => matches_pattern(wanted, text),
            FieldValue::Bool(_) => {
                matches_pattern(&wanted.to_ascii_lowercase(), value.to_string().as_bytes())
            }
            _ if wanted.contains(&b'*') => matches_pattern(wanted, value.to_string().as_bytes()),
            _ => order() == Some(Ordering::Equal),
        }
    };
    match condition.operator {
        Operator::Equal => is_equal(),
        Operator::NotEqual => !is_equal(),
        Operator::Less => order().is_some_and(Ordering::is_lt),
        Operator::AtMost => order().is_some_and(Ordering::is_le),
        Operator::Greater => order().is_some_and(Ordering::is_gt),
        Operator::AtLeast => order().is_some_and(Ordering::is_ge),
    }
}

/// How `value` compares with `wanted`, if both are numbers. Integers compare exactly.
fn compare(value: FieldValue, wanted: &[u8]) -> Option<Ordering> {
    let as_float = |number| match number {
        FieldValue::Integer(number) => Some(number as f64),
        FieldValue::Float(number) => Some(number),
        FieldValue::Text(_) | FieldValue::Bool(_) => None,
    };
    let value = match value {
        // The `http` crate displays a status as `500 Internal Server Error`.
        FieldValue::Text(text) => number(text.split(|byte| *byte == b' ').next()?)?,
        value => value,
    };
    match (value, number(wanted)?) {
        (FieldValue::Integer(value), FieldValue::Integer(wanted)) => Some(value.cmp(&wanted)),
        (value, wanted) => as_float(value)?.partial_cmp(&as_float(wanted)?),
    }
}

fn number(text: &[u8]) -> Option<FieldValue<'static>> {
    let text = str::from_utf8(text).ok()?;
    let integer = match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    integer.map(FieldValue::Integer).or_else(|_| text.parse().map(FieldValue::Float)).ok()
}

/// A trace id in one spelling, whether `text` is the id, a UUID or a whole W3C `traceparent`.
fn trace_id(text: &[u8]) -> Vec<u8> {
    let id = match text {
        [_, _, b'-', rest @ ..] if rest.get(32) == Some(&b'-') => &rest[..32],
        text => text,
    };
    id.iter().filter(|byte| **byte != b'-').map(u8::to_ascii_lowercase).collect()
}

/// In `pattern`, a `*` stands for any text.
fn matches_pattern(pattern: &[u8], text: &[u8]) -> bool {
    let mut parts = pattern.split(|byte| *byte == b'*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| {
        memchr::memmem::find(rest, part).map(|at| &rest[at + part.len()..])
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl FromStr for FieldFilter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let conditions = parse(text)?;
        let is_senseless = |it: &&Condition| {
            !matches!(it.operator, Operator::Equal | Operator::NotEqual)
                && number(it.value.as_bytes()).is_none()
        };
        match conditions.iter().find(is_senseless) {
            Some(condition) => Err(FilterError::NotANumber(condition.to_string())),
            None => Self::new(conditions),
        }
    }
}

/// The text parses to the same filter.
impl fmt::Display for FieldFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions: Vec<_> = self.conditions.iter().map(|(it, _)| it.to_string()).collect();
        formatter.write_str(&conditions.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conventions::MORE_FIELDS_ARGUMENT;
    use crate::reader::Tables;
    use crate::record::{Argument, Value};

    #[test]
    fn conditions_match_values_as_users_type_them() {
        let text = |key, text: &'static str| Argument::new(key, Value::String(text.into()));
        let arguments = [
            text("route", "/users/{id}"),
            text("user", "\"ann, b\""),
            text("reply", "503 Service Unavailable"),
            text("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
            text(MORE_FIELDS_ARGUMENT, r#"note="a \" b=1" tries=3"#),
            Argument::new("status", Value::I32(503)),
            Argument::new("id", Value::U64(u64::MAX)),
            Argument::new("load", Value::Double(0.5)),
            Argument::new("cached", Value::Bool(true)),
        ];
        let tables = Tables::default();
        let matches = |text: &str| {
            let filter: FieldFilter = text.parse().unwrap();
            assert_eq!(filter.to_string().parse().as_ref(), Ok(&filter));
            filter.is_satisfied(filter.met(Arguments::new(&arguments), |it| tables.bytes(it)))
        };
        #[rustfmt::skip]
        let (matching, others) = (
            [
                "route=/users/{id}", " route == '/users/*' ", "route=/a,route=*s/*}", "route!=/a",
                "user=\"ann, b\"", "status=503", "status=5*", "status>=500,status<600", "reply>500",
                "id=18446744073709551615", "id=0xffffffffffffffff", "load=0.50", "cached=True",
                "trace_id=4BF92F3577B34DA6A3CE929D0E0E4736", "trace_id=4bf9*", "tries=3", "note=*",
                "trace_id=00-4bf92f3577b34da6a3ce929d0e0e4736-1111111111111111-00",
            ],
            [
                "route=/users", "route=", "route=/users/*,status=200", "status>503", "route>1",
                "id=18446744073709551614", "absent!=1", "b=1", "trace_id=4bf9", "route=*id*id*",
            ],
        );
        matching.into_iter().for_each(|text| assert!(matches(text), "{text}"));
        others.into_iter().for_each(|text| assert!(!matches(text), "{text}"));
    }

    #[test]
    fn mistakes_are_refused() {
        let many = "a!=1,".repeat(32) + "a!=1";
        for text in ["", "route", "=a", "a=1,b", "a='b", "a='b'c", "a>big", "a b=1", "a=>1", &many]
        {
            assert!(text.parse::<FieldFilter>().is_err(), "{text}");
        }
    }
}
