//! What a profile holds and what it misses.

use crate::Event;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// A smaller gap between CPU time and sampled time is within the noise of sampling.
const NOTABLE_UNSAMPLED_PERCENT: f64 = 2.0;
const MAX_LISTED_BINARIES: usize = 8;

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
        }
    }
}

/// What a profile holds and what it misses. It displays as the lines that users see.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// What is sampled, or `None` if only thread states are recorded.
    pub event: Option<Event>,
    /// The CPU time that one sample stands for, if the event is the clock.
    pub period_ns: Option<u64>,
    /// Whether the kernel withholds the samples that fall in its own code.
    pub kernel_hidden: bool,
    /// The size of each CPU's ring, if the limit on locked memory made it smaller.
    pub shrunk_ring_bytes: Option<usize>,
    /// The samples in the trace.
    pub samples: u64,
    /// The samples whose stacks do not reach their thread's root, by cause.
    pub cut_stacks: BTreeMap<&'static str, u64>,
    /// What is not in the trace, by cause.
    pub losses: BTreeMap<Loss, u64>,
    /// How often the kernel paused sampling because it took too much time.
    pub throttles: u64,
    /// How often a thread left a CPU.
    pub switches: u64,
    /// How long the profiled threads were on a CPU, in user and kernel code.
    pub cpu_ns: u64,
    /// The binaries with code that could not be named.
    pub without_symbols: BTreeSet<String>,
    /// The threads of the target's descendants that may not be profiled.
    pub denied_threads: u64,
    /// Why the profile ends early, if it does.
    pub failure: Option<String>,
}

impl Summary {
    /// The samples that found a ring or the queue full.
    pub fn lost(&self) -> u64 {
        self.count([Loss::RingFull, Loss::QueueFull])
    }

    /// The samples that could not be unwound at all.
    pub fn skipped(&self) -> u64 {
        self.count([Loss::NoMaps, Loss::NoThread])
    }

    /// The samples whose stacks reach their thread's root.
    pub fn complete(&self) -> u64 {
        self.samples - self.cut_stacks.values().sum::<u64>()
    }

    /// The CPU time that the samples stand for, if the event is the clock.
    pub fn sampled_ns(&self) -> Option<u64> {
        self.period_ns.map(|period| period * self.samples)
    }

    fn count(&self, causes: [Loss; 2]) -> u64 {
        causes.iter().filter_map(|cause| self.losses.get(cause)).sum()
    }

    fn counts_line(&self) -> String {
        let Some(event) = self.event else {
            let cpu = seconds(self.cpu_ns);
            return format!(
                "Thread states: {} context switches in {cpu} of CPU time",
                self.switches
            );
        };
        let (taken, lost, skipped) = (self.samples, self.lost(), self.skipped());
        let line = format!("Samples of {event}: {taken} taken, {lost} lost, {skipped} skipped");
        match taken {
            0 => line,
            _ => format!("{line}; {:.1}% of stacks are complete", percent(self.complete(), taken)),
        }
    }

    fn coverage_line(&self) -> Option<String> {
        let sampled = self.sampled_ns()?;
        let line = format!("Sampled {} of {} of CPU time", seconds(sampled), seconds(self.cpu_ns));
        let missing = self.cpu_ns.saturating_sub(sampled);
        let share = percent(missing, self.cpu_ns.max(1));
        if share < NOTABLE_UNSAMPLED_PERCENT {
            return Some(line);
        }
        let cause = if self.lost() + self.skipped() > 0 || self.throttles > 0 {
            "samples are missing"
        } else if self.kernel_hidden {
            "without privilege the kernel hides time in system calls \
             (run as root, or set kernel.perf_event_paranoid=1)"
        } else {
            "threads that run for less than a period, or timers that fire late, leave no sample"
        };
        Some(format!("{line}; {} ({share:.0}%) is not in the profile: {cause}", seconds(missing)))
    }

    fn symbols_line(&self) -> Option<String> {
        let listed = self.without_symbols.iter().take(MAX_LISTED_BINARIES);
        let mut names: Vec<_> = listed.map(|path| path.escape_debug().to_string()).collect();
        if self.without_symbols.len() > names.len() {
            names.push(format!("and {} more", self.without_symbols.len() - names.len()));
        }
        (!names.is_empty()).then(|| format!("No symbols for: {}", names.join(", ")))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.counts_line())?;
        for (loss, count) in &self.losses {
            write!(f, "\n  {count} missing: {}", loss.cause())?;
        }
        if let Some(bytes) = self.shrunk_ring_bytes.filter(|_| self.lost() > 0) {
            write!(f, "\n  the rings were shrunk to {} KiB; raise `ulimit -l`", bytes >> 10)?;
        }
        for (cause, count) in &self.cut_stacks {
            write!(f, "\n  {count} cut: {cause}")?;
        }
        if self.throttles > 0 {
            write!(f, "\n  the kernel paused sampling {} times; lower the rate", self.throttles)?;
        }
        for line in [self.coverage_line(), self.symbols_line()].into_iter().flatten() {
            write!(f, "\n{line}")?;
        }
        if self.denied_threads > 0 {
            write!(f, "\nNot profiled for lack of permission: {} threads", self.denied_threads)?;
        }
        if let Some(failure) = &self.failure {
            write!(f, "\nThe profiler stopped early: {failure}")?;
        }
        Ok(())
    }
}

/// Rounded down to a tenth, so that only all of it shows as 100%.
fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1000.0 / whole as f64).floor() / 10.0
}

fn seconds(nanoseconds: u64) -> String {
    format!("{:.3} s", nanoseconds as f64 / 1e9)
}
