//! What a pass over a trace tells the code that sums the trace up.

use super::span::Span;
use crate::error::Result;
use crate::names::{Name, Names};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, Thread};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};

/// An event, with its time in nanoseconds and its thread looked up.
pub struct ResolvedEvent<'a, 'e> {
    pub event: &'a Event<'e>,
    pub tables: &'a Tables,
    pub names: &'a mut Names,
    pub time: u64,
    pub thread: Thread,
}

/// Sums up a trace. Spans arrive when they are known whole, which is in no useful order.
pub trait Analysis {
    /// What the analysis keeps with each open span.
    type Extra: Default;

    /// The kinds of sample that [`Self::sample`] is to get.
    fn kinds(&self) -> Kinds;
    /// A span begins, inside `parent` on its thread.
    #[inline(always)]
    fn begin(
        &mut self,
        _seen: ResolvedEvent,
        _name: Name,
        _parent: Option<&Self::Extra>,
    ) -> Self::Extra {
        Self::Extra::default()
    }
    /// A span ends with arguments.
    #[inline(always)]
    fn end(&mut self, _extra: &mut Self::Extra, _event: &Event, _tables: &Tables) {}
    fn span(&mut self, span: &Span, extra: Self::Extra, names: &Names);
    /// An instant, a counter or a flow event.
    #[inline(always)]
    fn moment(&mut self, _seen: ResolvedEvent, _enclosing: Option<&Self::Extra>) {}
    /// A process gets a name, which in our traces comes before its events.
    fn process(&mut self, _pid: u64, _name: &str) {}
    fn schedule(&mut self, _event: ScheduleEvent) {}
    fn sample(&mut self, _sample: Sample) {}
    /// Called often: the place to write output and to fail.
    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Analysis for () {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    #[inline(always)]
    fn span(&mut self, _: &Span, (): (), _: &Names) {}
}
