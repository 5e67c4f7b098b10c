//! What the profiler adds to a trace besides its samples.

/// An instant for CPU samples that are not in the trace, with a count and a cause.
pub const LOST_SAMPLES: &str = "samples lost";

/// An instant with the profiler's totals so far: `cpu_ns` is the CPU time that the sampled threads
/// used, and `sampled_ns` what the samples stand for.
pub const SAMPLING_COVERAGE: &str = "sampling coverage";
