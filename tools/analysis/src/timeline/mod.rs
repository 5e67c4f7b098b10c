//! Turns a trace's events into spans, as Perfetto does, for an [`Analysis`] to sum up.
//!
//! One streaming pass is enough when each thread's events are in time order, as ours are. When a
//! pass finds that it guessed wrong, it is run again with what it learned: on a sorted copy if events
//! were out of order, and knowing the tasks whose async span came too long after their first poll.

mod pass;
mod sort;
mod tasks;

use crate::directory::Directory;
use crate::input::Scan;
use crate::names::{Name, Names};
use crate::switches::Switch;
use crate::{Input, Result};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, Thread};
use fxtrace_format::stacks::Sample;
use pass::Pass;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// One to find that the events need sorting, one to find the late tasks, and one that is right.
const MAX_PASSES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// It began and ended on one thread, and nests there.
    Thread,
    /// Like that, but only a part of the life of a task, which has an async span too.
    Poll,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Seen,
    /// Its real end fell in a gap, so it lasted at least this long.
    Lost,
    /// It was open when the trace ended, which stands in for its end.
    Unfinished,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub name: Name,
    pub kind: SpanKind,
    pub ending: Ending,
    /// Where it began.
    pub thread: Thread,
    pub start: u64,
    pub end: u64,
    /// The time in the spans directly inside it, on its thread.
    pub children_ns: u64,
    /// The id of its task or async span, or 0.
    pub id: u64,
}

impl Span {
    #[inline(always)]
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline(always)]
    pub fn self_ns(&self) -> u64 {
        self.duration().saturating_sub(self.children_ns)
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// An event, with what the pass has worked out about it.
pub struct Seen<'a, 'e> {
    pub event: &'a Event<'e>,
    pub tables: &'a Tables,
    pub names: &'a mut Names,
    pub time: u64,
    pub thread: Thread,
}

/// Sums up a trace. Spans arrive when they are known whole, which is in no useful order.
pub trait Analysis {
    /// What it keeps with each open span.
    type Extra: Default;

    /// A span begins, inside `parent` on its thread.
    #[inline(always)]
    fn begin(&mut self, _seen: Seen, _name: Name, _parent: Option<&Self::Extra>) -> Self::Extra {
        Self::Extra::default()
    }
    /// A span ends with arguments.
    #[inline(always)]
    fn end(&mut self, _extra: &mut Self::Extra, _event: &Event, _tables: &Tables) {}
    fn span(&mut self, span: &Span, extra: Self::Extra, names: &Names);
    /// An instant, a counter or a flow event.
    #[inline(always)]
    fn moment(&mut self, _seen: Seen, _enclosing: Option<&Self::Extra>) {}
    fn switch(&mut self, _switch: Switch) {}
    fn sample(&mut self, _sample: Sample) {}
    /// Called often: the place to write output and to fail.
    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What every pass learns.
#[derive(Default)]
pub struct Survey {
    pub scan: Scan,
    pub names: Names,
    pub directory: Directory,
    /// From the first timestamp to the last.
    pub time: Range<u64>,
    /// It has no event, sample or thread state, and so no time.
    pub is_empty: bool,
    pub samples: u64,
    pub has_thread_spans: bool,
    pub ends_without_begin: u64,
    /// A second pass was called for, and the input is a stream.
    pub is_approximate: bool,
}

impl Survey {
    /// Whether another tool wrote it, and lost events without saying when or how many.
    pub fn has_uncounted_loss(&self) -> bool {
        self.directory.origin.is_none() && self.scan.buffer_overflows > 0
    }

    /// A time on the trace's clock as nanoseconds since the Unix epoch, if the trace says how.
    pub fn unix_ns(&self, time: u64) -> Option<u64> {
        let origin = self.directory.origin.as_ref()?;
        origin.realtime_ns.checked_add(time)?.checked_sub(origin.boottime_ns)
    }
}

/// What a pass wishes it had known.
#[derive(Default)]
struct Hindsight {
    out_of_order: bool,
    late_tasks: FxHashSet<u64>,
}

/// An input, with what earlier passes learned about it.
pub struct Timeline {
    input: Input,
    /// The scan of the original, once `input` is a sorted copy.
    unsorted: Option<Scan>,
    left_out: u64,
    late_tasks: FxHashSet<u64>,
}

impl Timeline {
    pub fn new(input: Input) -> Self {
        Self { input, unsorted: None, left_out: 0, late_tasks: FxHashSet::default() }
    }

    pub fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    /// How many records of the original are not in [`Self::input`], since no trace of ours can hold them.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// Runs an analysis that `start` makes, as often as it takes.
    pub fn analyse<A: Analysis>(&mut self, mut start: impl FnMut() -> A) -> Result<(A, Survey)> {
        let mut passes_left = MAX_PASSES;
        loop {
            passes_left -= 1;
            let (analysis, mut survey, hindsight) = self.pass(start(), Names::default())?;
            let must_sort = hindsight.out_of_order && self.unsorted.is_none();
            survey.is_approximate = must_sort || !hindsight.late_tasks.is_empty();
            if !survey.is_approximate || !self.input.is_rereadable() || passes_left == 0 {
                return Ok((analysis, survey));
            }
            self.late_tasks.extend(hindsight.late_tasks);
            if must_sort {
                drop(analysis);
                (self.input, self.left_out) = sort::sorted(&mut self.input)?;
                self.unsorted = Some(survey.scan);
            }
        }
    }

    /// Learns what there is to know, after which one pass is enough for any analysis.
    pub fn survey(&mut self) -> Result<Survey> {
        self.input.spool(u64::MAX)?;
        Ok(self.analyse(|| ())?.1)
    }

    /// Runs an analysis once, after [`Self::survey`] or [`Self::analyse`], whose `names` keep their
    /// numbers.
    pub fn replay<A: Analysis>(&mut self, analysis: A, names: Names) -> Result<(A, Survey)> {
        self.pass(analysis, names).map(|(analysis, survey, _)| (analysis, survey))
    }

    fn pass<A: Analysis>(&mut self, analysis: A, names: Names) -> Result<(A, Survey, Hindsight)> {
        let mut pass = Pass::new(analysis, names, &self.late_tasks);
        let scan = self.input.scan(&mut pass)?;
        let (mut analysis, survey, hindsight) = pass.finish();
        analysis.drain()?;
        Ok((analysis, Survey { scan: self.unsorted.clone().unwrap_or(scan), ..survey }, hindsight))
    }
}

impl Analysis for () {
    type Extra = ();

    #[inline(always)]
    fn span(&mut self, _: &Span, (): (), _: &Names) {}
}
