//! What a span's fields mean to OpenTelemetry. The `otel.` names are those of its bridge to `tracing`.

use super::messages::{AnyValue, KeyValue, Status, Typed};
use crate::trees::Field;
use fxtrace_format::conventions::wakeups::{REQUEST_SPAN, TRACE_ID_ARGUMENT, TRACEPARENT_ARGUMENT};
use fxtrace_format::record::{StringRef, Value};

const TRACE_ID_FIELDS: [&str; 3] = [TRACE_ID_ARGUMENT, "trace.id", "traceId"];
/// In the order of their numbers, which start at 1.
const KINDS: [&str; 5] = ["internal", "server", "client", "producer", "consumer"];
const STATUS_CODES: [&str; 2] = ["ok", "error"];

/// The ids that the program gave a span.
pub struct GivenIds {
    pub trace: Option<u128>,
    pub span: Option<u64>,
    pub parent: Option<u64>,
}

impl GivenIds {
    pub fn of(fields: &[Field]) -> Self {
        let header = |part| text(fields, TRACEPARENT_ARGUMENT)?.split('-').nth(part);
        let trace = TRACE_ID_FIELDS.iter().find_map(|name| hex_id(text(fields, name)?));
        let short = |text: Option<&str>| u64::try_from(hex_id(text?)?).ok();
        Self {
            trace: trace.or_else(|| hex_id(header(1)?)),
            span: short(text(fields, "span_id")),
            parent: short(text(fields, "parent_span_id")).or_else(|| short(header(2))),
        }
    }
}

pub fn kind(fields: &[Field], name: &[u8]) -> u32 {
    let usual = (name == REQUEST_SPAN.as_bytes()).then_some("server");
    numbered(&KINDS, text(fields, "otel.kind").or(usual)).unwrap_or(1)
}

pub fn status(fields: &[Field]) -> Option<Status> {
    let code = numbered(&STATUS_CODES, text(fields, "otel.status_code"))?;
    let message = text(fields, "otel.status_description").or(text(fields, "otel.status_message"));
    Some(Status { code, message: message.unwrap_or_default().to_owned() })
}

pub fn attribute((name, value): Field) -> KeyValue {
    let typed = match value {
        Value::Null | Value::Unknown => None,
        Value::I32(number) => Some(Typed::Integer(number.into())),
        Value::U32(number) => Some(Typed::Integer(number.into())),
        Value::I64(number) => Some(Typed::Integer(number)),
        // OTLP's integers are signed.
        Value::U64(number) | Value::Koid(number) => {
            Some(number.try_into().map_or_else(|_| Typed::Text(number.to_string()), Typed::Integer))
        }
        Value::Double(number) => Some(Typed::Double(number)),
        Value::String(text) => Some(Typed::Text(String::from_utf8_lossy(inline(text)).into())),
        Value::Pointer(address) => Some(Typed::Text(format!("{address:#x}"))),
        Value::Bool(value) => Some(Typed::Bool(value)),
        Value::Blob(bytes) => Some(Typed::Bytes(bytes.into())),
    };
    KeyValue { key: String::from_utf8_lossy(name).into(), value: AnyValue { typed } }
}

fn inline(text: StringRef<'_>) -> &[u8] {
    if let StringRef::Inline(bytes) = text { bytes } else { &[] }
}

/// A field that was recorded with `?` has quotes around it.
fn text<'a>(fields: &[Field<'a>], name: &str) -> Option<&'a str> {
    match fields.iter().find(|field| field.0 == name.as_bytes())?.1 {
        Value::String(text) => Some(str::from_utf8(inline(text)).ok()?.trim().trim_matches('"')),
        _ => None,
    }
}

fn numbered(names: &[&str], text: Option<&str>) -> Option<u32> {
    let text = text?;
    names
        .iter()
        .zip(1..)
        .find(|(name, _)| name.eq_ignore_ascii_case(text))
        .map(|(_, number)| number)
}

/// 16 or 32 hex digits, with the dashes of a UUID or without. Zero means "none".
fn hex_id(text: &str) -> Option<u128> {
    let digits = || text.chars().filter(|digit| *digit != '-');
    let add = |id: u128, digit: char| Some(id << 4 | u128::from(digit.to_digit(16)?));
    let id = matches!(digits().count(), 16 | 32).then(|| digits().try_fold(0, add))??;
    (id != 0).then_some(id)
}
