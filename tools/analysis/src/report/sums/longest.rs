//! The longest duration of each name, which tells the next pass how far ahead a span can reach.

use crate::names::Names;
use crate::timeline::{Analysis, Span};
use fxtrace_format::stacks::Kinds;

#[derive(Default)]
pub struct Longest {
    /// By `Name::index`.
    pub by_name: Vec<u64>,
}

impl Analysis for Longest {
    type Extra = ();

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    #[inline]
    fn span(&mut self, span: &Span, (): (), _: &Names) {
        let index = span.name.index();
        if index >= self.by_name.len() {
            self.by_name.resize(index + 1, 0);
        }
        self.by_name[index] = self.by_name[index].max(span.duration());
    }
}
