//! A first pass that learns every function, so that the second pass can label them apart.

use crate::functions::FunctionTable;
use crate::names::Names;
use crate::stacks::StackCache;
use crate::timeline::{Analysis, Span};
use fxtrace_format::stacks::{Kinds, Sample};

#[derive(Default)]
pub(super) struct FunctionFinder {
    pub table: FunctionTable,
    visited: StackCache<()>,
}

impl Analysis for FunctionFinder {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        // A function then has the same label in every profile of a trace.
        Kinds::ALL
    }

    #[inline(always)]
    fn span(&mut self, _: &Span, (): (), _: &Names) {}

    fn sample(&mut self, sample: Sample) {
        self.visited.get(&sample.stack, |stack| {
            stack.iter().for_each(|frame| _ = self.table.number(frame));
        });
    }
}
