//! What a heap profile adds to a trace besides its samples. All are in tracing's own category.

/// A counter of each profiled process, with the series [`LIVE`].
pub const HEAP_COUNTER: &str = "heap";
/// The bytes that the live sampled blocks stand for.
pub const LIVE: &str = "live";

/// A counter of each profiled process, in bytes, with the series [`RESIDENT`] and [`ANONYMOUS`].
pub const MEMORY_COUNTER: &str = "process memory";
pub use super::process_source::{ANONYMOUS, RESIDENT};

/// An instant on a process's notes track: its program has ended, and its live blocks with it.
pub const HEAP_ENDED: &str = "heap ended";
