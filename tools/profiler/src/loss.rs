//! The causes of missing samples.

/// Why something is not in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// The kernel found its ring full. It counts samples and other records as one.
    RingFull,
    /// The kernel let a period pass without a sample, as it does when its timer fires late.
    NeverTaken,
    /// The profiler's queue was at its cap.
    QueueFull,
    /// The same, for a record other than a sample.
    QueueFullForStates,
    /// The process's memory maps could not be read in time.
    NoMaps,
    /// The thread has no id here: it is outside this pid namespace, or was all but gone.
    NoThread,
    /// A cause that only one source knows, in words.
    Other(&'static str),
}

impl Loss {
    /// The cause, as the trace and the summary give it.
    pub fn cause(self) -> &'static str {
        match self {
            Self::RingFull => "the kernel's ring was full",
            Self::NeverTaken => "the kernel let the period pass without a sample",
            Self::QueueFull => "the profiler's queue was full",
            Self::QueueFullForStates => "the profiler's queue had no room for thread states",
            Self::NoMaps => "the process's memory maps could not be read",
            Self::NoThread => "the thread had exited or is in an outer pid namespace",
            Self::Other(cause) => cause,
        }
    }
}
