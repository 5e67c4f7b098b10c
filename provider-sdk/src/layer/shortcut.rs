//! Lets a span be entered, exit and close without its lock, while that one entry is all that happens to it.

use super::spans::{Entry, OpenSpan};
use super::thread::{Moment, ThreadId};
use crate::write::Serials;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Only one thread acts on it, and whoever next locks the span catches up.
///
/// The registry orders a span's close after its other uses, so a close never misses a withdrawal.
#[derive(Default)]
pub(super) struct Shortcut {
    /// The thread that may take it, or 0. Any use of the span under the lock withdraws it.
    thread: AtomicU64,
    task: AtomicU64,
    serials: AtomicU64,
    /// When that thread entered, in ticks, or 0 if it has not or that is known under the lock.
    entered_at: AtomicU64,
    /// That thread's count of entries when it exited, or 0 likewise.
    exited_at: AtomicU64,
}

impl Shortcut {
    #[inline(always)]
    pub fn offer(&self, span: &mut OpenSpan, thread: ThreadId, serials: Serials) {
        span.shortcut_thread = thread;
        self.task.store(span.life.id, Relaxed);
        self.serials.store(serials.0, Relaxed);
        self.thread.store(thread, Relaxed);
    }

    /// Readies it for the bucket's next span.
    #[inline(always)]
    pub fn reset(&self) {
        self.thread.store(0, Relaxed);
        self.entered_at.store(0, Relaxed);
        self.exited_at.store(0, Relaxed);
    }

    pub fn is_offered(&self) -> bool {
        self.thread.load(Relaxed) != 0
    }

    /// Whether `thread` may take it, and exited at that count of entries, or with 0 has not.
    #[inline(always)]
    pub fn is_for(&self, (thread, exited_at): Moment) -> bool {
        self.thread.load(Relaxed) == thread
            && self.exited_at.load(Relaxed) == exited_at
            && thread != 0
    }

    /// Makes the first entry, if it is for `task`. `begin` gives the entry's time and serials.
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
        let thread = span.shortcut_thread;
        if entered_at != 0 {
            self.entered_at.store(0, Relaxed);
            span.life.count_poll(entered_at);
            span.entries.push(Entry { thread, serials: Serials(self.serials.load(Relaxed)) });
        }
        if exited_at != 0 {
            self.exited_at.store(0, Relaxed);
            span.take_entry(thread);
            span.last_exit = (thread, exited_at);
        }
    }
}
