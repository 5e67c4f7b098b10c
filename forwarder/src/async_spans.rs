//! Pairs the begins and ends of async spans. An end on another thread may be read before its begin.

use rustc_hash::FxHashMap;

/// The most open spans, and ends without a begin, that are remembered for one provider.
const LIMIT: usize = 1 << 16;

pub(crate) struct AsyncSpans<T> {
    open: FxHashMap<u64, T>,
    early_ends: FxHashMap<u64, u64>,
}

impl<T> Default for AsyncSpans<T> {
    fn default() -> Self {
        Self { open: FxHashMap::default(), early_ends: FxHashMap::default() }
    }
}

impl<T> AsyncSpans<T> {
    /// Remembers `span()`, or returns the time at which it has already ended.
    pub fn begin(&mut self, id: u64, span: impl FnOnce() -> T) -> Option<u64> {
        let ended_ns = self.early_ends.remove(&id);
        if ended_ns.is_none() && self.open.len() < LIMIT {
            self.open.insert(id, span());
        }
        ended_ns
    }

    /// Returns the span, if its begin has been seen.
    pub fn end(&mut self, id: u64, time_ns: u64) -> Option<T> {
        let span = self.open.remove(&id);
        if span.is_none() {
            // Most are ends whose begins came before the recording. The newer half may yet be matched.
            if self.early_ends.len() == LIMIT {
                let mut times: Vec<_> = self.early_ends.values().copied().collect();
                let median_ns = *times.select_nth_unstable(LIMIT / 2).1;
                self.early_ends.retain(|_, ended_ns| *ended_ns > median_ns);
            }
            self.early_ends.insert(id, time_ns);
        }
        span
    }

    pub fn open(&self) -> impl Iterator<Item = &T> {
        self.open.values()
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.open.values_mut()
    }
}
