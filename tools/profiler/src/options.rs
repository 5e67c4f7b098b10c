//! What to profile, and how.

use fxtrace_format::stacks::{Kind, Kinds};
use fxtrace_ipc::{heap, raw_stack};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The category of the profiler's own spans: see [`Options::trace_self`].
pub const SELF_CATEGORY: &str = "debug.profiler";

/// Asks someone else for a process's `/proc/PID/maps`. It runs on a thread of its own and may block.
pub type OpenMaps = Arc<dyn Fn(u32) -> Option<File> + Send + Sync>;

/// The settings of one profiler.
#[derive(Clone)]
pub struct Options {
    /// Whom to profile.
    pub target: Target,
    /// How to sample stacks. With `None`, none are taken.
    pub sampling: Option<Sampling>,
    /// Whether to record when threads run and wait, and, if stacks are sampled, where they wait.
    pub thread_states: bool,
    /// The kinds of stack to ask of providers, which take them with a `fxtrace::StackKind` of the kind's name.
    pub provider_stacks: Kinds,
    /// Asks providers to sample their heaps, once in this many bytes on average.
    pub heap_interval: Option<u64>,
    /// Whether to trace the profiler's own queue and work, in [`SELF_CATEGORY`].
    pub trace_self: bool,
    /// Used for a process whose maps the profiler may not open itself.
    pub open_maps: Option<OpenMaps>,
    /// Folders of separate debug files, searched before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    /// The most bytes of samples that may wait to be unwound and written.
    pub queue_bytes: usize,
    /// How often the output defines its stacks afresh, so that its reader need not keep them all.
    pub renew_stacks_every: Option<Duration>,
    /// Whom to tell of stalls, which are seen only if waiting stacks are recorded.
    pub stalls: Option<StallWatch>,
}

/// Asks to be told when an async runtime's worker is blocked inside a task.
#[derive(Clone)]
pub struct StallWatch {
    /// Shorter stalls are not reported.
    pub threshold: Duration,
    /// Called once for each stall, on one of the profiler's threads. It must not block.
    pub report: Arc<dyn Fn(Stall) + Send + Sync>,
}

/// A stall that has reached its threshold, and may still go on.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// The stalled process.
    pub pid: u32,
    /// When the worker blocked.
    pub begin_ns: u64,
    /// The last moment at which it is known to have been blocked.
    pub time_ns: u64,
}

impl Options {
    /// The defaults for everything else.
    pub fn new(target: Target, sampling: Option<Sampling>) -> Self {
        // A profile of the whole machine is often left on, and has the privilege to keep up.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let queue_mib = if target == Target::All { (8 * cpus).clamp(64, 256) } else { 256 };
        Self {
            target,
            sampling,
            thread_states: true,
            provider_stacks: Kinds::NONE,
            heap_interval: None,
            trace_self: false,
            open_maps: None,
            debug_dirs: Vec::new(),
            queue_bytes: queue_mib << 20,
            renew_stacks_every: None,
            stalls: None,
        }
    }

    /// The kinds of raw stack to ask the manager for, and to pass to the profiler's inlet.
    pub fn raw_stack_kinds(&self) -> Vec<String> {
        let mut kinds: Vec<_> = self.provider_stacks.iter().map(|kind| kind.to_string()).collect();
        if let Some(interval) = self.heap_interval {
            kinds.extend([format!("{}={interval}", heap::ALLOC_KIND), heap::FREE_KIND.to_owned()]);
        }
        kinds.extend((!kinds.is_empty()).then(|| raw_stack::MAPS_KIND.to_owned()));
        kinds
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
    /// What is counted: one of the kinds of sample that are taken on a CPU.
    pub event: Kind,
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
        Self { event: Kind::CpuClock, rate, unwind: Unwind::Dwarf, stack_copy_bytes: 32 << 10 }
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
