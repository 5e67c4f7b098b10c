//! Copies a trace with other stacks in its samples, which is how a trace is named afterwards.

use crate::error::Result;
use crate::input::Input;
use crate::output::Output;
use crate::rewriter::{Rewriter, Written};
use crate::scan::{Scan, Visitor};
use crate::stacks::StackCache;
use fxtrace_format::conventions::Origin;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::Event;
use fxtrace_format::stacks::{Kinds, Sample, Stack};

/// Copies all of `input`, with each stack replaced by what `replace` makes of it. Samples that
/// share a stack share the result, so `replace` is called about once for each distinct stack.
pub fn map_stacks(
    mut input: Input,
    output: Output,
    replace: impl FnMut(&Stack) -> Stack,
) -> Result<(Written, Scan)> {
    // The origin is copied along with the other records.
    let out = Rewriter::new(None, output);
    let mut copier =
        Copier { out, replace, replaced: StackCache::default(), has_origin: false, last_ns: 0 };
    let scan = input.scan(&mut copier)?;
    if scan.buffer_overflows > 0 && !copier.has_origin {
        copier.out.writer.write_uncounted_loss();
    }
    scan.missing_from_copy()
        .for_each(|missing| copier.out.writer.write_missing(&missing, copier.last_ns));
    Ok((copier.out.finish()?, scan))
}

struct Copier<F> {
    out: Rewriter,
    replace: F,
    replaced: StackCache<Stack>,
    has_origin: bool,
    last_ns: u64,
}

impl<F: FnMut(&Stack) -> Stack> Visitor for Copier<F> {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        self.last_ns = self.last_ns.max(tables.nanos(event.timestamp));
        self.out.event(event, tables);
    }

    fn record(&mut self, entry: &Entry) {
        self.has_origin |= Origin::from_record(&entry.record, entry.tables).is_some();
        self.out.record(&entry.record, entry.tables);
    }

    fn sample(&mut self, sample: Sample) {
        self.last_ns = self.last_ns.max(sample.time_ns);
        let stack = self.replaced.get(&sample.stack, &mut self.replace).clone();
        self.out.sample(&Sample { stack, ..sample });
    }

    fn drain(&mut self) -> Result<()> {
        self.out.drain()
    }
}
