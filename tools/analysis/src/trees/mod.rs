//! Every span of a trace with its parent, in time order and in bounded memory.
//!
//! A pass yields spans as they end, so children come before their parents. `collect` puts them through
//! a sort by their start, and `walk` then knows each span's parent when the span begins. A task counts
//! once, by its whole life, and what happens in its polls belongs to it.

mod collect;
mod item;
mod node;
mod walk;

pub use node::{Field, Node, user_fields};
pub use walk::TreeVisitor;

use crate::error::{Error, Result};
use crate::external_sort::Sorted;
use crate::input::Input;
use crate::names::Name;
use crate::timeline::{Outline, Timeline};
use collect::Collector;
use rustc_hash::FxHashSet;

/// A trace's spans, ready to be walked.
pub struct SpanTrees(Sorted);

/// What is known of the whole trace before the walk.
pub struct Survey {
    pub outline: Outline,
    /// The pids and names that have an async span.
    pub async_names: FxHashSet<(u64, Name)>,
    /// The processes whose open spans were noted by a snapshot or a stop.
    pub stopped_pids: FxHashSet<u64>,
}

impl SpanTrees {
    pub fn read(timeline: &mut Timeline) -> Result<(Self, Survey)> {
        let (collector, outline) = timeline.prepare(Collector::default)?;
        let Collector { sorter, async_names, stopped_pids, .. } = collector;
        let sorted = sorter.finish().map_err(Error::Temporary)?;
        Ok((Self(sorted), Survey { outline, async_names, stopped_pids }))
    }

    /// `input` only shows the progress.
    pub fn walk(mut self, input: &Input, visitor: &mut impl TreeVisitor) -> Result<()> {
        let (mut walk, mut shown) = (walk::Walk::new(visitor), 0);
        while let Some((key, record)) = self.0.next_record().map_err(Error::Temporary)? {
            walk.take(item::Item::read(key, record))?;
            self.0.show_progress(&mut shown, |done, size| input.show_progress(done, size));
        }
        walk.finish()
    }
}
