//! What a scope comes to in one trace.

use super::marker::{Marks, mark};
use super::places::Places;
use super::seen_fields::SeenFields;
use crate::error::Result;
use crate::input::Input;
use crate::processes::ProcessTable;
use crate::stacks::end_of;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::conventions::{LOST_SAMPLES, SAMPLING_COVERAGE};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, StringRef, Thread};
use fxtrace_format::stacks::Sample;
use std::ops::RangeInclusive;

/// Says which of a trace's records are in a scope. The default takes all.
#[derive(Default)]
pub struct Selected {
    places: Places,
    /// `None` if an event's process alone decides.
    marks: Option<Marks>,
    has_fields: bool,
    /// How many events this pass has asked about.
    position: u64,
}

impl Selected {
    /// Refuses a scope that misses all that is there. `input` must be rereadable, with each thread's
    /// events in time order.
    pub fn new(input: &mut Input, table: &ProcessTable) -> Result<Self> {
        let scope = input.scope().clone();
        let (places, has_fields) =
            (Places::new(&scope, table, input.name())?, !scope.fields.is_empty());
        let needs_marks = has_fields || !scope.threads.is_empty();
        let marks = needs_marks.then(|| mark(input, &scope.fields, &places)).transpose()?;
        if has_fields && marks.as_ref().is_some_and(|marks| marks.extent.is_none()) {
            let mut seen = SeenFields::default();
            input.scan(&mut seen)?;
            return Err(seen.no_match(&scope, input.name()));
        }
        Ok(Self { places, marks, has_fields, position: 0 })
    }

    /// Must be called before each pass.
    pub fn rewind(&mut self) {
        self.position = 0;
    }

    /// Whether the next event is selected. A pass must ask about every event.
    #[inline(always)]
    pub fn takes_event(&mut self, event: &Event, tables: &Tables) -> bool {
        self.takes_next(tables.thread(event.thread), event.name, tables)
    }

    #[inline(never)]
    fn takes_next(&mut self, thread: Thread, name: StringRef, tables: &Tables) -> bool {
        self.position += 1;
        let is_in_scope = match &self.marks {
            Some(marks) => marks.events.contains(self.position - 1),
            None => self.places.has_pid(thread.pid),
        };
        // These notes are about a whole recording, whichever process wrote them.
        let is_general = || {
            let name = tables.bytes(name);
            thread.pid == 0
                || [LOST_SAMPLES, SAMPLING_COVERAGE].iter().any(|it| it.as_bytes() == name)
        };
        is_in_scope || (is_notes_track(thread) && is_general())
    }

    /// A wait goes by its middle, and every sample of a heap block by the block's allocation.
    /// A free goes with its allocation.
    pub fn takes_sample(&mut self, sample: &Sample) -> bool {
        if sample.block.is_some() {
            return self.takes_moment(sample.thread(), sample.allocated_ns());
        }
        let age_ns = sample.block.as_ref().map_or(0, |block| block.age_ns);
        self.takes_moment(
            sample.thread(),
            sample.time_ns.midpoint(end_of(sample)).saturating_sub(age_ns),
        )
    }

    /// With fields, a moment is selected if its thread was inside a selected span.
    pub fn takes_moment(&mut self, thread: Thread, time: u64) -> bool {
        match self.marks.as_mut().filter(|_| self.has_fields) {
            Some(marks) => marks.intervals.contains(thread.tid, time),
            None => self.places.has(thread),
        }
    }

    /// Whether spans are selected by their fields, and so only parts of each thread's time.
    pub fn has_fields(&self) -> bool {
        self.has_fields
    }

    pub fn has_pid(&self, pid: u64) -> bool {
        self.places.has_pid(pid)
    }

    pub fn has_tid(&self, tid: u64) -> bool {
        self.places.has_tid(tid)
    }

    /// Whether the thread is selected and, with fields, ran a selected span.
    pub fn involves(&self, tid: u64) -> bool {
        let with_fields = self.marks.as_ref().filter(|_| self.has_fields);
        with_fields.map_or(self.has_tid(tid), |marks| marks.intervals.has_thread(tid))
    }

    /// The time that holds all that is selected.
    pub fn extent(&self) -> RangeInclusive<u64> {
        let extent = self.marks.as_ref().and_then(|marks| marks.extent).filter(|_| self.has_fields);
        extent.map_or(0..=u64::MAX, |(from, to)| from..=to)
    }

    /// Fails if a sample could not be looked up.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.marks.as_mut().map_or(Ok(()), |marks| marks.intervals.check())
    }
}
