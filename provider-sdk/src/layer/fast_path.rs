//! Lets one thread enter, exit and close a span without locking it, as long as nothing else happens to
//! the span. Most spans of synchronous code go this way.

use super::open_span::OpenSpan;
use super::thread::{Entry, EntryMark, ThreadId};
use crate::write::Serials;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The owning thread notes its entry and exit here. Whoever next locks the span withdraws the fast path,
/// and copies those notes into the [`OpenSpan`].
///
/// The registry orders a span's close after its other uses, so a close never misses a withdrawal.
#[derive(Default)]
pub(super) struct FastPath {
    /// The owning thread, or 0 once the fast path has been withdrawn.
    thread: AtomicU64,
    task: AtomicU64,
    serials: AtomicU64,
    /// When the owner entered, in ticks. 0 if it has not entered, or if the `OpenSpan` has that entry.
    entered_at: AtomicU64,
    /// The owner's count of entries when it exited. 0 if it has not exited, or if the `OpenSpan` knows.
    exited_at: AtomicU64,
}

impl FastPath {
    #[inline(always)]
    pub fn offer(&self, span: &mut OpenSpan, thread: ThreadId, serials: Serials) {
        span.fast_path_thread = thread;
        self.task.store(span.task.id, Relaxed);
        self.serials.store(serials.0, Relaxed);
        self.thread.store(thread, Relaxed);
    }

    /// Clears the notes for the bucket's next span.
    #[inline(always)]
    pub fn reset(&self) {
        self.thread.store(0, Relaxed);
        self.entered_at.store(0, Relaxed);
        self.exited_at.store(0, Relaxed);
    }

    /// Whether `thread` owns this fast path and its last exit matches `exited_at` (0 means that it has
    /// not exited).
    #[inline(always)]
    pub fn is_for(&self, (thread, exited_at): EntryMark) -> bool {
        self.thread.load(Relaxed) == thread
            && self.exited_at.load(Relaxed) == exited_at
            && thread != 0
    }

    /// Notes the span's first entry, unless the span is not `task`. `begin` gives the entry's time and serials.
    #[inline(always)]
    pub fn enter(&self, task: u64, begin: impl FnOnce() -> Option<(u64, Serials)>) -> Option<()> {
        let (ticks, serials) = (self.task.load(Relaxed) == task).then(begin)??;
        self.serials.store(serials.0, Relaxed);
        // Pairs with the load in `withdraw`.
        self.entered_at.store(ticks, Release);
        Some(())
    }

    /// Notes the exit at this count of entries, and gives the task and the serials to end.
    #[inline(always)]
    pub fn exit(&self, entries: u64) -> (u64, Serials) {
        // Pairs with the load in `withdraw`.
        self.exited_at.store(entries, Release);
        (self.task.load(Relaxed), Serials(self.serials.load(Relaxed)))
    }

    /// Brings `span` up to date with what was done without the lock.
    #[inline(always)]
    pub fn withdraw(&self, span: &mut OpenSpan) {
        self.thread.store(0, Relaxed);
        // These pair with the stores in `enter` and `exit`. The exit comes first,
        // so that it is never seen without its entry.
        let (exited_at, entered_at) = (self.exited_at.load(Acquire), self.entered_at.load(Acquire));
        let thread = span.fast_path_thread;
        if entered_at != 0 {
            self.entered_at.store(0, Relaxed);
            span.task.count_poll(entered_at);
            span.entries.push(Entry { thread, serials: Serials(self.serials.load(Relaxed)) });
        }
        if exited_at != 0 {
            self.exited_at.store(0, Relaxed);
            span.take_entry(thread);
            span.last_exit = (thread, exited_at);
        }
    }
}
