//! Sizes, durations and counts, as users type and read them.

pub use fxtrace_manager::protocol::parse_duration;

/// Parses `64MiB`, `1.5 GB` or a number of bytes. `M` and `MB` are decimal.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 64MiB or 500MB".to_owned())
}

/// `12.3 ms`: to three digits.
pub fn duration(nanos: u64) -> String {
    let (scale, unit) = match nanos {
        ..1_000 => return format!("{nanos} ns"),
        1_000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = nanos as f64 / scale;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `12.3 s` or `5m 20s`: for a time that may be hours.
pub fn long_duration(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..60_000 => duration(millis * 1_000_000),
        _ => humantime::format_duration(std::time::Duration::from_secs(millis / 1000)).to_string(),
    }
}

/// An offset into a trace, fine enough to give to `trace cut`.
pub fn moment(nanos: u64) -> String {
    format!("{}.{:06}s", nanos / 1_000_000_000, nanos % 1_000_000_000 / 1000)
}

/// `1,234`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 sample`, `2 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", count(number))
}

/// `12.5%`.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}
