//! What a profile holds and what it misses.

use crate::heap_totals::HeapTotals;
use crate::loss::Loss;
use crate::options::{Sampling, Unwind};
use fxtrace_format::stacks::{Kind, Unit};
use fxtrace_symbols::{COPY_RAN_OUT, Findings};
use std::collections::BTreeMap;
use std::fmt;

/// A smaller gap between CPU time and sampled time is within the noise of sampling.
const NOTABLE_UNSAMPLED_PERCENT: f64 = 2.0;
/// Past this share of stacks that do not fit their copy, the summary says what helps.
const NOTABLE_CUT_PERCENT: f64 = 3.0;
const MAX_LISTED: usize = 8;

/// What a profile holds and what it misses. It displays as the lines that users see.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The samples of running threads in the trace.
    pub samples: u64,
    /// What is not in the trace, by cause.
    pub losses: BTreeMap<Loss, u64>,
    /// What running threads are sampled on, or `None` if only thread states are recorded.
    pub(crate) event: Option<Kind>,
    /// The sum of the samples' weights.
    pub(crate) weight: u64,
    /// The size of each sample's stack copy, or 0 without copies.
    pub(crate) stack_copy_bytes: u32,
    /// Whether the kernel withholds the samples that fall in its own code.
    pub(crate) kernel_hidden: bool,
    /// Whether samples and states come from polling, because perf events are denied.
    pub(crate) is_polled: bool,
    pub(crate) has_states: bool,
    pub(crate) has_wakeups: bool,
    pub(crate) heap_interval: Option<u64>,
    pub(crate) heap: HeapTotals,
    /// The size of each CPU's ring, if the limit on locked memory made it smaller.
    pub(crate) shrunk_ring_bytes: Option<usize>,
    /// The samples whose stacks do not reach their thread's root, by cause.
    pub(crate) cut_stacks: BTreeMap<&'static str, u64>,
    pub(crate) waits: u64,
    pub(crate) waits_without_stack: u64,
    /// How often the kernel paused sampling because it took too much time.
    pub(crate) throttles: u64,
    /// How often a thread left a CPU.
    pub(crate) switches: u64,
    /// How long the profiled threads were on a CPU, in user and kernel code.
    pub(crate) cpu_ns: u64,
    /// What kept frames from getting names.
    pub(crate) findings: Findings,
    /// Whether the trace says that it lacks some process's samples. The recording's own summary lists those.
    pub(crate) lacks_samples: bool,
    /// Why the profile ends early, if it does.
    pub(crate) failure: Option<String>,
}

impl Summary {
    /// The summary of a profile that has nothing in it yet.
    pub(crate) fn new(sampling: Option<Sampling>) -> Self {
        let copying = sampling.filter(|sampling| sampling.unwind == Unwind::Dwarf);
        Self {
            event: sampling.map(|sampling| sampling.event),
            stack_copy_bytes: copying.map_or(0, |sampling| sampling.stack_copy_bytes),
            ..Self::default()
        }
    }

    /// The CPU time that the samples stand for, if they measure time.
    pub(crate) fn sampled_ns(&self) -> Option<u64> {
        self.event.filter(|event| event.unit() == Unit::Nanoseconds).map(|_| self.weight)
    }

    /// The samples that found a ring or the queue full.
    fn lost(&self) -> u64 {
        self.count([Loss::RingFull, Loss::QueueFull])
    }

    /// The samples that could not be unwound at all.
    fn skipped(&self) -> u64 {
        self.count([Loss::NoMaps, Loss::NoThread])
    }

    fn count(&self, causes: [Loss; 2]) -> u64 {
        causes.iter().filter_map(|cause| self.losses.get(cause)).sum()
    }

    fn counts_line(&self) -> String {
        let Some(event) = self.event else {
            let (switches, cpu) = (self.switches, seconds(self.cpu_ns));
            return format!("Thread states: {switches} context switches in {cpu} of CPU time");
        };
        let (taken, lost, skipped) = (self.samples, self.lost(), self.skipped());
        let how = if self.is_polled { ", by polling" } else { "" };
        let line =
            format!("Samples of {event}{how}: {taken} taken, {lost} lost, {skipped} skipped");
        let complete = taken - self.cut_stacks.values().sum::<u64>();
        match taken {
            0 => line,
            _ => format!("{line}; {:.1}% of stacks are complete", percent(complete, taken)),
        }
    }

    /// What to add to the line of a cause of cut stacks.
    fn cure(&self, cause: &str, count: u64) -> &'static str {
        if cause != COPY_RAN_OUT || percent(count, self.samples) < NOTABLE_CUT_PERCENT {
            ""
        } else if self.shrunk_ring_bytes.is_some_and(|it| it / 4 < self.stack_copy_bytes as usize) {
            "; the copy was shrunk along with the rings, so raise `ulimit -l`"
        } else if self.stack_copy_bytes < Sampling::MAX_STACK_COPY_BYTES {
            "; try --stack-copy 63KiB"
        } else {
            "; build with frame pointers, which are followed beyond the copy"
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
        // A few lost samples must not take the blame for a large gap.
        let lost_ns = (self.lost() + self.skipped()).saturating_mul(sampled / self.samples.max(1));
        let is_mostly_lost =
            lost_ns >= missing / 2 || (self.samples == 0 && self.lost() + self.skipped() > 0);
        let cause = if is_mostly_lost || self.throttles > 0 || self.lacks_samples {
            "samples are missing"
        } else if self.is_polled {
            "polling misses threads that run only briefly"
        } else if self.kernel_hidden {
            "without privilege the kernel hides time in system calls \
             (run as root, or set kernel.perf_event_paranoid=1)"
        } else {
            "threads that run for less than a period, or timers that fire late, leave no sample"
        };
        Some(format!("{line}; {} ({share:.0}%) is not in the profile: {cause}", seconds(missing)))
    }

    fn waits_line(&self) -> Option<String> {
        let (all, without) = (self.waits, self.waits_without_stack);
        (all > 0).then(|| format!("Waits: {} with a stack, {without} without", all - without))
    }

    fn naming_lines(&self) -> Vec<String> {
        let Findings { without_symbols, unreadable, advice, .. } = &self.findings;
        let mut lines = Vec::new();
        if !without_symbols.is_empty() {
            lines.push(format!("No symbols for: {}", listed(without_symbols.iter().cloned())));
        }
        if !unreadable.is_empty() {
            let files = unreadable.iter().map(|(path, why)| format!("{path} ({why})"));
            lines.push(format!("Debug information found but not read: {}", listed(files)));
        }
        lines.extend(advice.iter().map(|sentence| sentence.to_string()));
        lines
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts = (self.event.is_some() || self.has_states).then(|| self.counts_line());
        let heap = self.heap_interval.map(|interval| self.heap.line(interval));
        f.write_str(&heap.into_iter().chain(counts).collect::<Vec<_>>().join("\n"))?;
        for (loss, count) in &self.losses {
            write!(f, "\n  {count} missing: {}", loss.cause())?;
        }
        if let Some(bytes) = self.shrunk_ring_bytes.filter(|_| self.lost() > 0) {
            write!(f, "\n  the rings were shrunk to {} KiB; raise `ulimit -l`", bytes >> 10)?;
        }
        for (cause, count) in &self.cut_stacks {
            write!(f, "\n  {count} cut: {cause}{}", self.cure(cause, *count))?;
        }
        if self.throttles > 0 {
            write!(f, "\n  the kernel paused sampling {} times; lower the rate", self.throttles)?;
        }
        for line in
            self.coverage_line().into_iter().chain(self.waits_line()).chain(self.naming_lines())
        {
            write!(f, "\n{line}")?;
        }
        if let Some(failure) = &self.failure {
            write!(f, "\nThe profiler stopped early: {failure}")?;
        }
        Ok(())
    }
}

/// The first few of `items`, and the count of the rest.
fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let mut names: Vec<_> = items.take(MAX_LISTED).map(|item| printable(&item)).collect();
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

/// Escapes what a terminal would act on, since paths and names come from the profiled programs.
fn printable(text: &str) -> String {
    let escaped = |c: char| match c {
        '\'' | '"' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escaped).collect()
}

/// Rounded down to a tenth, so that only all of it shows as 100%.
fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1000.0 / whole as f64).floor() / 10.0
}

fn seconds(nanoseconds: u64) -> String {
    format!("{:.3} s", nanoseconds as f64 / 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_that_often_do_not_fit_get_the_option_that_helps() {
        let text = |stack_copy_bytes, cut| {
            let sampling = Sampling { stack_copy_bytes, ..Sampling::default() };
            let cut_stacks = [(COPY_RAN_OUT, cut)].into();
            Summary { samples: 100, cut_stacks, ..Summary::new(Some(sampling)) }.to_string()
        };
        assert!(text(32 << 10, 10).contains("--stack-copy 63KiB"));
        assert!(text(63 << 10, 10).contains("build with frame pointers"));
        assert!(!text(32 << 10, 1).contains("--stack-copy"));
    }

    #[test]
    fn unreadable_debug_information_is_named_in_harmless_text() {
        let mut summary = Summary::new(Some(Sampling::default()));
        summary.findings.unreadable.insert("/a\x1b[2J".to_owned(), "cut short".to_owned());
        assert!(summary.to_string().contains(r"found but not read: /a\u{1b}[2J (cut short)"));
    }
}
