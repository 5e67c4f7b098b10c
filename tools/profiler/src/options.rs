//! What to profile, and how.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;

/// Asks someone else for a process's `/proc/PID/maps`. It runs on a thread of its own and may block.
pub type OpenMaps = Box<dyn Fn(u32) -> Option<File> + Send + Sync>;

/// The settings of one [`Profiler`](crate::Profiler).
pub struct Options {
    /// Whom to profile.
    pub target: Target,
    /// How to sample stacks. With `None`, only thread states are recorded.
    pub sampling: Option<Sampling>,
    /// Whether to trace the profiler's own queue and work, in [`SELF_CATEGORY`](crate::SELF_CATEGORY).
    pub trace_self: bool,
    /// Used for a process whose maps the profiler may not open itself.
    pub open_maps: Option<OpenMaps>,
    /// Folders of separate debug files, searched before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    /// The most bytes of samples that may wait to be unwound and written.
    pub queue_bytes: usize,
}

impl Options {
    /// The defaults for everything else.
    pub fn new(target: Target, sampling: Option<Sampling>) -> Self {
        let (debug_dirs, queue_bytes) = (Vec::new(), 256 << 20);
        Self { target, sampling, trace_self: false, open_maps: None, debug_dirs, queue_bytes }
    }
}

/// Whom to profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The processes that the calling thread spawns after the start, from their `exec` on.
    Children,
    /// Running processes and their descendants, present and future.
    Pids(Vec<u32>),
    /// The whole machine. This needs privilege.
    All,
}

/// How to sample stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// What is counted.
    pub event: Event,
    /// How often a stack is taken.
    pub rate: Rate,
    /// How callers are found.
    pub unwind: Unwind,
    /// How much of the stack the kernel copies for [`Unwind::Dwarf`].
    pub stack_copy_bytes: u32,
}

impl Sampling {
    /// Just off 1,000, so that samples do not march in step with timers.
    pub const DEFAULT_HZ: u32 = 999;
    /// The most stack that fits a perf record.
    pub const MAX_STACK_COPY_BYTES: u32 = 63 << 10;
}

impl Default for Sampling {
    fn default() -> Self {
        let rate = Rate::Hz(Self::DEFAULT_HZ);
        Self { event: Event::CpuClock, rate, unwind: Unwind::Dwarf, stack_copy_bytes: 32 << 10 }
    }
}

/// How often a stack is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// This many times in each second that a thread runs.
    Hz(u32),
    /// Once in this many events.
    Every(u64),
}

/// How callers are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwind {
    /// With the binaries' unwind tables, in a copy of the stack.
    Dwarf,
    /// By the kernel, along frame pointers.
    FramePointers,
}

/// What is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the events have perf's names")]
pub enum Event {
    #[default]
    CpuClock,
    PageFaults,
    MajorFaults,
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
}

impl Event {
    /// Every event, with its name.
    pub const NAMES: [(Self, &str); 7] = [
        (Self::CpuClock, "cpu-clock"),
        (Self::PageFaults, "page-faults"),
        (Self::MajorFaults, "major-faults"),
        (Self::Cycles, "cycles"),
        (Self::Instructions, "instructions"),
        (Self::CacheMisses, "cache-misses"),
        (Self::BranchMisses, "branch-misses"),
    ];
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}
