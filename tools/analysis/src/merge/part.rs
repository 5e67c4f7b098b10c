//! What a merge must know about each input before it writes anything.

use crate::error::Result;
use crate::input::Input;
use crate::names::Names;
use crate::stacks::end_of;
use crate::timeline::{Analysis, Ending, Outline, ResolvedEvent, Span, Timeline};
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};
use rustc_hash::FxHashSet;

/// The times from which a part may repeat an earlier part's records, or `u64::MAX` if it has none.
#[derive(Clone, Copy)]
pub(super) struct FirstTimes {
    /// Leaves out begins, which may be copies from long before, and the notes that each file repeats.
    pub events: u64,
    /// Of samples and thread states, which reach a file later than events do.
    pub profile: u64,
}

impl Default for FirstTimes {
    fn default() -> Self {
        Self { events: u64::MAX, profile: u64::MAX }
    }
}

impl FirstTimes {
    pub fn earliest(self, other: Self) -> Self {
        Self { events: self.events.min(other.events), profile: self.profile.min(other.profile) }
    }
}

/// One input, after its first pass. A merge may have thousands, so this holds no descriptor or table.
pub(super) struct Part {
    pub input: Input,
    pub needs_sorting: bool,
    pub first: FirstTimes,
    pub last_ns: u64,
}

impl Part {
    pub fn read(input: Input) -> Result<(Self, Extent, Outline)> {
        let mut timeline = Timeline::new(input);
        let (mut extent, outline) = timeline.prepare(Extent::default)?;
        extent.first.events = extent.first.events.min(outline.first_lone_end.unwrap_or(u64::MAX));
        let (input, needs_sorting) = timeline.into_original();
        let part = Self { input, needs_sorting, first: extent.first, last_ns: outline.time.end };
        Ok((part, extent, outline))
    }

    /// Puts parts in the order in which they were recorded, even those that hold nothing but begins.
    pub fn order(&self) -> (u64, u64) {
        let first =
            if self.first.events < u64::MAX { self.first.events } else { self.first.profile };
        (first.min(self.last_ns), self.last_ns)
    }
}

/// The times, CPUs and scheduled threads that a part has.
#[derive(Default)]
pub(super) struct Extent {
    first: FirstTimes,
    pub cpus: u32,
    pub scheduled_tids: FxHashSet<u64>,
}

impl Analysis for Extent {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    #[inline(always)]
    fn span(&mut self, span: &Span, (): (), _: &Names) {
        if span.ending != Ending::Open {
            self.first.events = self.first.events.min(span.end);
        }
    }

    #[inline(always)]
    fn moment(&mut self, resolved: ResolvedEvent, _: Option<&()>) {
        if !is_notes_track(resolved.thread) {
            self.first.events = self.first.events.min(resolved.time);
        }
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        self.first.profile = self.first.profile.min(event.time_ns);
        self.cpus = self.cpus.max(u32::from(event.cpu) + 1);
        self.scheduled_tids.extend(event.tids());
    }

    fn sample(&mut self, sample: Sample) {
        self.first.profile = self.first.profile.min(end_of(&sample));
        self.cpus = self.cpus.max(sample.cpu.saturating_add(1));
    }
}
