//! The first line as conditions and as a trigger, and the rest as fields: what parses is printed in a form
//! that parses to the same, and can be matched against any fields.
#![no_main]

use fxtrace_format::conventions::MORE_FIELDS_ARGUMENT;
use fxtrace_format::fields::FieldFilter;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Argument, Arguments, StringRef, Value};
use fxtrace_manager::protocol::Trigger;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let (line, fields) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let text = String::from_utf8_lossy(line);
    if let Ok(trigger) = text.parse::<Trigger>() {
        assert_eq!(trigger.to_string().parse(), Ok(trigger));
    }
    let Ok(filter) = text.parse::<FieldFilter>() else { return };
    assert_eq!(filter.to_string().parse().as_ref(), Ok(&filter));

    let (tables, value) = (Tables::default(), Value::String(StringRef::Inline(fields)));
    let values = [value, Value::I64(-1), Value::Double(f64::NAN), Value::Bool(true)];
    let mut arguments = vec![Argument::new(MORE_FIELDS_ARGUMENT, value)];
    arguments.extend(filter.keys().flat_map(|key| values.map(|value| Argument::new(key, value))));
    filter.met(Arguments::new(&arguments), |string| tables.bytes(string));
    assert!(!filter.is_satisfied(filter.met(Arguments::NONE, |string| tables.bytes(string))));
});
