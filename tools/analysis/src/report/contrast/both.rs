//! A pair of figures.

use serde::Serialize;

/// A figure for the slow instances, and for the typical ones.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Both<T> {
    pub slow: T,
    pub typical: T,
}

impl<T> Both<T> {
    pub(super) fn map<U>(self, mut each: impl FnMut(T) -> U) -> Both<U> {
        Both { slow: each(self.slow), typical: each(self.typical) }
    }
}

impl Both<u64> {
    /// By how much the slow instances exceed the typical ones.
    pub fn excess(self) -> u64 {
        self.slow.saturating_sub(self.typical)
    }
}
