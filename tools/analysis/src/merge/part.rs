//! What a merge must know about each input before it writes anything.

use crate::names::Names;
use crate::processes::ProcessTable;
use crate::timeline::{Analysis, Ending, ResolvedEvent, Span, Timeline};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};
use rustc_hash::FxHashSet;

/// One input, after its first pass.
pub(super) struct Part {
    pub timeline: Timeline,
    pub process_table: ProcessTable,
    pub extent: Extent,
}

#[derive(Default)]
pub(super) struct Extent {
    /// The first time of anything but a begin, which may be a copy from long before.
    pub first_time: Option<u64>,
    pub cpus: u32,
    pub scheduled_tids: FxHashSet<u64>,
}

impl Extent {
    #[inline(always)]
    fn cover(&mut self, time: u64) {
        self.first_time = Some(self.first_time.map_or(time, |first| first.min(time)));
    }
}

impl Analysis for Extent {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    #[inline(always)]
    fn span(&mut self, span: &Span, (): (), _: &Names) {
        if span.ending != Ending::Open {
            self.cover(span.end);
        }
    }

    #[inline(always)]
    fn moment(&mut self, resolved: ResolvedEvent, _: Option<&()>) {
        self.cover(resolved.time);
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        self.cover(event.time_ns);
        self.cpus = self.cpus.max(u32::from(event.cpu) + 1);
        self.scheduled_tids.extend(event.tids());
    }

    fn sample(&mut self, sample: Sample) {
        self.cover(sample.time_ns);
        self.cpus = self.cpus.max(sample.cpu.saturating_add(1));
    }
}
