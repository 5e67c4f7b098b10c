//! What the layer keeps of one span, from its creation until it closes.

use super::callsite::Callsite;
use super::thread::{Entry, EntryMark, ThreadId};
use crate::task::state::TaskState;

#[derive(Default)]
pub(super) struct OpenSpan {
    pub task: TaskState,
    pub callsite: Option<&'static Callsite>,
    /// The entries that have not been exited, on any thread.
    pub entries: Vec<Entry>,
    pub last_exit: EntryMark,
    /// Whether the span was already open at the last periodic sweep.
    pub was_swept: bool,
    /// The one thread that has been offered the fast path, or 0.
    pub fast_path_thread: ThreadId,
}

impl OpenSpan {
    /// Takes out the latest entry that `thread` made.
    #[inline(always)]
    pub fn take_entry(&mut self, thread: ThreadId) -> Option<Entry> {
        let is_on_thread = |entry: &Entry| entry.thread == thread;
        let last = self.entries.pop_if(|entry| is_on_thread(entry));
        last.or_else(|| {
            self.entries.iter().rposition(is_on_thread).map(|at| self.entries.remove(at))
        })
    }
}
