//! Sizes and durations as users type them.

use std::time::Duration;

/// Parses `64MiB`, `1.5 GB` or a number of bytes. `M` and `MB` are decimal.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 64MiB or 500MB".to_owned())
}

/// Parses `250ms`, `1.5s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime reads `M` as months, which is never what a trace wants.
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "write a duration with its unit, such as 250ms, 10s or 5m".to_owned())
}
