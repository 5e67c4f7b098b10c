//! A request's `compress`: `false`, `"gzip"` or `"zstd"`. `true` means gzip too.

use fxtrace_format::compression::Compression;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

pub fn serialize<S: Serializer>(value: &Compression, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Compression::None => serializer.serialize_bool(false),
        Compression::Gzip | Compression::Zstd => serializer.collect_str(value),
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Compression, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(is_gzip) => Ok(is_gzip.into()),
        name if name == "gzip" => Ok(Compression::Gzip),
        name if name == "zstd" => Ok(Compression::Zstd),
        _ => Err(D::Error::custom(r#"`compress` must be false, true, "gzip" or "zstd""#)),
    }
}
