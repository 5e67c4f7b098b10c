//! The facts about a whole trace that every pass collects.

use crate::names::Names;
use crate::processes::ProcessTable;
use crate::scan::Scan;
use crate::stacks::Amount;
use fxtrace_format::conventions::Missing;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Kind, Kinds, Sample};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

/// Further notes of missing data are ignored.
const MAX_MISSING: usize = 1000;

/// A trace's names, processes and extent in time.
#[derive(Default)]
pub struct Outline {
    pub scan: Scan,
    pub names: Names,
    pub process_table: ProcessTable,
    /// From the first timestamp to the last.
    pub time: Range<u64>,
    /// The trace has no event, sample or thread state, and so no time.
    pub is_empty: bool,
    pub samples: BTreeMap<Kind, Amount>,
    pub threads_with_events: FxHashSet<Thread>,
    pub has_thread_spans: bool,
    pub ends_without_begin: u64,
    /// The time of the first async end without a begin.
    pub first_lone_end: Option<u64>,
    /// What the trace's notes say that it lacks, without repeats.
    pub missing: Vec<Missing>,
    /// A second pass was needed, but the input is a stream that cannot be read again.
    pub is_approximate: bool,
}

impl Outline {
    pub(super) fn count(&mut self, sample: &Sample) {
        *self.samples.entry(sample.kind).or_default() += Amount::of(sample);
    }

    pub(super) fn add_missing(&mut self, missing: Missing) {
        if self.missing.len() < MAX_MISSING && !self.missing.contains(&missing) {
            self.missing.push(missing);
        }
    }

    /// How many samples are of `kinds`.
    pub fn samples_of(&self, kinds: Kinds) -> u64 {
        kinds.iter().filter_map(|kind| self.samples.get(&kind)).map(|all| all.samples).sum()
    }

    /// Whether another tool wrote the trace, and lost events without saying when or how many.
    pub fn has_uncounted_loss(&self) -> bool {
        self.process_table.origin.is_none() && self.scan.buffer_overflows > 0
    }

    /// A time on the trace's clock as nanoseconds since the Unix epoch, if the trace says how.
    pub fn unix_ns(&self, time: u64) -> Option<u64> {
        let origin = self.process_table.origin.as_ref()?;
        origin.realtime_ns.checked_add(time)?.checked_sub(origin.boottime_ns)
    }
}
