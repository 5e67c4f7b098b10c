//! What the profiler adds to a trace besides its samples.

/// An instant for samples that are not in the trace, with a count and a cause.
pub const LOST_SAMPLES: &str = "samples lost";

/// An instant with the profiler's totals since it started. Its arguments are in [`coverage`].
pub const SAMPLING_COVERAGE: &str = "sampling coverage";

/// The arguments of a [`SAMPLING_COVERAGE`] instant.
pub mod coverage {
    /// The name of the kind of sample that running threads gave.
    pub const EVENT: &str = "event";
    /// How many such samples there are.
    pub const SAMPLES: &str = "samples";
    /// Whether the kernel withheld the samples that fell in its own code.
    pub const KERNEL_HIDDEN: &str = "kernel_hidden";
    /// The CPU time that the profiled threads really used.
    pub const CPU_NS: &str = "cpu_ns";
    /// The CPU time that the samples stand for, if they measure time.
    pub const SAMPLED_NS: &str = "sampled_ns";
    /// Whether samples and thread states came from polling, so that short states are missed.
    pub const POLLED: &str = "polled";
    /// Whether wake-ups were recorded. Without them, a woken thread's wait for a CPU counts as blocked.
    pub const WAKEUPS: &str = "wakeups";
}
