//! What samples measure. A new kind starts with a variant and a row here.

use crate::conventions::wakeups::{AWAIT_STACKS, WAKER_STACKS};

/// What a sample measures. Weights of different kinds must not be added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the counted events have perf's names")]
pub enum Kind {
    /// A CPU sample from a version 1 trace, which does not say what it counted. Each weighs 1.
    #[default]
    Untyped,
    /// Time on a CPU.
    CpuClock,
    PageFaults,
    MajorFaults,
    Cycles,
    Instructions,
    CacheMisses,
    BranchMisses,
    /// Time for which a thread was blocked.
    Wait,
    /// Heap bytes that were allocated.
    Alloc,
    /// Heap bytes that were freed, with the thread and stack that had allocated them.
    Free,
    /// Heap bytes that were allocated before the file begins, and were still live then.
    Retained,
    /// The code that woke a task, weighted by the wait that it ended. Only long waits have one.
    Waker,
    /// Where a task awaited, weighted likewise.
    Await,
}

/// What a weight counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Events.
    Count,
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
}

/// Each kind with its name and unit, in the order of the variants.
const TABLE: [(Kind, &str, Unit); 14] = [
    (Kind::Untyped, "samples", Unit::Count),
    (Kind::CpuClock, "cpu-clock", Unit::Nanoseconds),
    (Kind::PageFaults, "page-faults", Unit::Count),
    (Kind::MajorFaults, "major-faults", Unit::Count),
    (Kind::Cycles, "cycles", Unit::Count),
    (Kind::Instructions, "instructions", Unit::Count),
    (Kind::CacheMisses, "cache-misses", Unit::Count),
    (Kind::BranchMisses, "branch-misses", Unit::Count),
    (Kind::Wait, "wait", Unit::Nanoseconds),
    (Kind::Alloc, "alloc", Unit::Bytes),
    (Kind::Free, "free", Unit::Bytes),
    (Kind::Retained, "retained", Unit::Bytes),
    (Kind::Waker, WAKER_STACKS, Unit::Nanoseconds),
    (Kind::Await, AWAIT_STACKS, Unit::Nanoseconds),
];

impl Kind {
    /// The name in the file, which is also the one that users see.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// What the weights of this kind count.
    pub fn unit(self) -> Unit {
        TABLE[self as usize].2
    }

    /// The kind with this name.
    pub fn named(name: &str) -> Option<Self> {
        Kinds::ALL.iter().find(|kind| kind.name() == name)
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl Unit {
    /// The name in the file, as pprof spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }
}

/// A set of kinds: those that a reader wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kinds(u32);

impl Kinds {
    /// For a reader that has no use for samples.
    pub const NONE: Self = Self(0);
    /// For a reader that copies or lists samples, and never adds their weights.
    pub const ALL: Self = Self(u32::MAX);
    /// The samples that show where time on a CPU went.
    pub const CPU_TIME: Self = Self::of(Kind::Untyped).with(Kind::CpuClock);
    /// The samples of running threads, whatever they count. One recording has one of these kinds.
    pub const ON_CPU: Self = Self::CPU_TIME
        .with(Kind::PageFaults)
        .with(Kind::MajorFaults)
        .with(Kind::Cycles)
        .with(Kind::Instructions)
        .with(Kind::CacheMisses)
        .with(Kind::BranchMisses);

    /// The samples of heap blocks.
    pub const HEAP: Self = Self::of(Kind::Alloc).with(Kind::Free).with(Kind::Retained);

    /// The stacks that belong to a task's wake-ups.
    pub const OF_TASKS: Self = Self::of(Kind::Waker).with(Kind::Await);

    /// The set of one kind.
    pub const fn of(kind: Kind) -> Self {
        Self::NONE.with(kind)
    }

    /// This set and one more kind.
    pub const fn with(self, kind: Kind) -> Self {
        Self(self.0 | 1 << kind as u32)
    }

    /// Whether `kind` is in the set.
    pub const fn contains(self, kind: Kind) -> bool {
        self.0 & Self::of(kind).0 != 0
    }

    /// The kinds in the set.
    pub fn iter(self) -> impl Iterator<Item = Kind> + Clone {
        TABLE.into_iter().map(|(kind, ..)| kind).filter(move |kind| self.contains(*kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_own_row_and_name() {
        for (index, (kind, name, _)) in TABLE.into_iter().enumerate() {
            assert_eq!((kind as usize, Kind::named(name)), (index, Some(kind)));
        }
    }
}
