//! A span's *fields*, which are its arguments as users know them, and the filters that select by them.

mod filter;
mod parse;
mod value;

pub use filter::{FieldFilter, Met};
pub use parse::FilterError;
pub use value::{FieldValue, for_each_field, for_each_listed};

/// The field whose text replaces a span's name, as in OpenTelemetry.
pub const NAME_FIELD: &str = "otel.name";
