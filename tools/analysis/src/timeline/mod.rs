//! Turns a trace's events into spans, as Perfetto does, for an [`Analysis`] to sum up.
//!
//! One streaming pass is enough when each thread's events are in time order, as ours are. When a
//! pass finds that it guessed wrong, it is run again with what it learned: on a sorted copy if events
//! were out of order, and knowing the tasks whose async span came too long after their first poll.
//! An analysis sees only what is in the input's scope.

mod analysis;
mod outline;
mod pass;
mod sort;
mod span;
mod tasks;
mod together;

pub use analysis::{Analysis, ResolvedEvent};
pub use outline::Outline;
pub use sort::sorted;
pub use span::{Ending, Span, SpanKind};
pub use together::Together;

use crate::error::Result;
use crate::input::Input;
use crate::names::Names;
use crate::scan::Scan;
use crate::selecting::Selected;
use pass::{Corrections, Pass};
use rustc_hash::FxHashSet;

/// The first pass may find that the events need sorting, and the second may find late tasks.
const MAX_PASSES: u32 = 3;

/// An input, with what earlier passes learned about it.
pub struct Timeline {
    input: Input,
    /// The original and its scan, once `input` is a sorted copy.
    unsorted: Option<(Input, Scan)>,
    left_out: u64,
    late_tasks: FxHashSet<u64>,
    /// Whether the input has a scope that has yet to become `selected`.
    must_select: bool,
    selected: Option<Selected>,
}

impl Timeline {
    pub fn new(input: Input) -> Self {
        let (must_select, late_tasks) = (!input.scope().is_whole(), FxHashSet::default());
        Self { input, unsorted: None, left_out: 0, late_tasks, must_select, selected: None }
    }

    pub fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    /// Deletes any sorted copy, and gives the original input and whether it needs to be [`sorted`].
    pub fn into_original(self) -> (Input, bool) {
        self.unsorted.map_or((self.input, false), |(original, _)| (original, true))
    }

    /// How many records of the original are not in [`Self::input`], since no trace of ours can hold them.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// Makes later passes see the whole trace. Gives what the input's scope selects, for a pass over
    /// [`Self::input`], if a pass has worked that out.
    pub fn widen(&mut self) -> Option<Selected> {
        self.must_select = false;
        self.selected.iter_mut().for_each(Selected::rewind);
        self.selected.take()
    }

    /// Works out what the input's scope selects, and gives the outline of the whole trace.
    pub fn select(&mut self) -> Result<Outline> {
        self.widen();
        let ((), outline) = self.prepare(|| ())?;
        if !outline.is_empty && !self.input.scope().is_whole() {
            self.selected = Some(Selected::new(&mut self.input, &outline.process_table)?);
        }
        Ok(outline)
    }

    /// Runs the analysis that `start` makes, and runs a fresh one if the pass has to be repeated.
    pub fn analyse<A: Analysis>(&mut self, mut start: impl FnMut() -> A) -> Result<(A, Outline)> {
        if self.must_select {
            self.select()?;
        }
        let mut passes_left = MAX_PASSES;
        loop {
            passes_left -= 1;
            let (analysis, mut outline, corrections) = self.pass(start(), Names::default())?;
            let must_sort =
                corrections.out_of_order && self.unsorted.is_none() && self.selected.is_none();
            outline.is_approximate = must_sort || !corrections.late_tasks.is_empty();
            if !outline.is_approximate || !self.input.is_rereadable() || passes_left == 0 {
                return Ok((analysis, outline));
            }
            self.late_tasks.extend(corrections.late_tasks);
            if must_sort {
                drop(analysis);
                let (copy, left_out) = sorted(&mut self.input)?;
                self.unsorted = Some((std::mem::replace(&mut self.input, copy), outline.scan));
                self.left_out = left_out;
            }
        }
    }

    /// Like [`Self::analyse`], and keeps a stream so that [`Self::replay`] can follow.
    pub fn prepare<A: Analysis>(&mut self, start: impl FnMut() -> A) -> Result<(A, Outline)> {
        self.input.spool(u64::MAX)?;
        self.analyse(start)
    }

    /// Runs an analysis once, after [`Self::prepare`] or [`Self::analyse`], whose `names` keep their
    /// numbers.
    pub fn replay<A: Analysis>(&mut self, analysis: A, names: Names) -> Result<(A, Outline)> {
        self.pass(analysis, names).map(|(analysis, outline, _)| (analysis, outline))
    }

    fn pass<A: Analysis>(
        &mut self,
        analysis: A,
        names: Names,
    ) -> Result<(A, Outline, Corrections)> {
        self.selected.iter_mut().for_each(Selected::rewind);
        let mut pass = Pass::new(analysis, names, &self.late_tasks, self.selected.as_mut());
        let scan = self.input.scan(&mut pass)?;
        let (mut analysis, outline, corrections) = pass.finish();
        self.selected.iter_mut().try_for_each(Selected::check)?;
        analysis.drain()?;
        Ok((
            analysis,
            Outline {
                scan: self.unsorted.as_ref().map_or(scan, |(_, original)| original.clone()),
                ..outline
            },
            corrections,
        ))
    }
}
