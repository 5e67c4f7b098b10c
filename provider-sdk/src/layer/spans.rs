//! The open spans of one subscriber, by their `tracing` ids.
//!
//! The registry's own extensions would cost more than everything else that the layer does.

use super::callsite::Callsite;
use super::thread::{Moment, ThreadId};
use crate::lock::Locked;
use crate::task::Life;
use crate::write::Serials;
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::*};
use tracing_core::span::Id;

const BUCKET_BITS: u32 = 12;
/// The top of a registry's id counts the reuses of its slot. Leaving that out keeps a thread in the
/// same few buckets.
const REUSE_BITS: u32 = 13;

/// An entry of a span that has not been exited.
pub(super) struct Entry {
    pub thread: ThreadId,
    pub serials: Serials,
}

#[derive(Default)]
pub(super) struct OpenSpan {
    pub life: Life,
    pub callsite: Option<&'static Callsite>,
    pub entries: Vec<Entry>,
    pub last_exit: Moment,
    /// Whether it was open at the last [`Spans::sweep`].
    was_swept: bool,
    /// The one thread that has been offered the [`Shortcut`], or 0.
    shortcut_thread: ThreadId,
}

impl OpenSpan {
    /// Takes out the latest entry that `thread` made.
    #[inline(always)]
    pub fn take_entry(&mut self, thread: ThreadId) -> Option<Entry> {
        let is_its = |entry: &Entry| entry.thread == thread;
        let last = self.entries.pop_if(|entry| is_its(entry));
        last.or_else(|| self.entries.iter().rposition(is_its).map(|at| self.entries.remove(at)))
    }
}

/// Most buckets hold one span at a time, whose memory the next one reuses.
#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    /// The id of [`Contents::first`], or 0 if that is vacant. It is filled only under the lock.
    first_id: AtomicU64,
    shortcut: Shortcut,
    contents: Locked<Contents>,
}

#[derive(Default)]
struct Contents {
    first: OpenSpan,
    others: FxHashMap<u64, Box<OpenSpan>>,
}

/// Lets a bucket's first span be entered, exit and close without the lock, while that one entry is all
/// that happens to it. Only one thread acts on it, and whoever next locks the span catches up.
///
/// The registry orders a span's close after its other uses, so a close never misses a withdrawal.
#[derive(Default)]
struct Shortcut {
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
    fn offer(&self, span: &mut OpenSpan, thread: ThreadId, serials: Serials) {
        span.shortcut_thread = thread;
        self.task.store(span.life.id, Relaxed);
        self.serials.store(serials.0, Relaxed);
        self.thread.store(thread, Relaxed);
    }

    /// Brings `span` up to date with what was done without the lock.
    #[inline(always)]
    fn withdraw(&self, span: &mut OpenSpan) {
        self.thread.store(0, Relaxed);
        // These pair with the stores in `enter_by_shortcut` and `exit_by_shortcut`. The exit comes first,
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

impl Bucket {
    #[inline(always)]
    fn has_shortcut(&self, id: &Id, thread: ThreadId, exited_at: u64) -> bool {
        self.first_id.load(Relaxed) == id.into_u64()
            && self.shortcut.thread.load(Relaxed) == thread
            && self.shortcut.exited_at.load(Relaxed) == exited_at
            && thread != 0
    }

    #[inline(always)]
    fn find<'a>(&self, id: &Id, contents: &'a mut Contents) -> Option<&'a mut OpenSpan> {
        if self.first_id.load(Relaxed) != id.into_u64() {
            return contents.others.get_mut(&id.into_u64()).map(Box::as_mut);
        }
        // A forked child may have had to start the bucket afresh.
        let span = Some(&mut contents.first).filter(|span| span.callsite.is_some())?;
        self.shortcut.withdraw(span);
        Some(span)
    }
}

pub(super) struct Spans([OnceBox<Bucket>; 1 << BUCKET_BITS]);

impl Spans {
    pub fn new() -> Self {
        Self([const { OnceBox::new() }; 1 << BUCKET_BITS])
    }

    /// Gives `fill` a span with no fields or entries. It may name a thread to offer the shortcut to.
    #[inline(always)]
    pub fn insert(&self, id: &Id, fill: impl FnOnce(&mut OpenSpan) -> Option<ThreadId>) {
        let bucket = self.bucket(id).get_or_init(Box::default);
        bucket.contents.with(|contents| {
            // Pairs with the store in `close_by_shortcut`.
            let is_first = bucket.first_id.load(Acquire) == 0;
            let span = if is_first {
                bucket.first_id.store(id.into_u64(), Relaxed);
                bucket.shortcut.thread.store(0, Relaxed);
                bucket.shortcut.entered_at.store(0, Relaxed);
                bucket.shortcut.exited_at.store(0, Relaxed);
                contents.first.entries.clear();
                contents.first.life.fields.clear();
                (contents.first.was_swept, contents.first.shortcut_thread) = (false, 0);
                &mut contents.first
            } else {
                contents.others.entry(id.into_u64()).insert_entry(Box::default()).into_mut()
            };
            if let Some(thread) = fill(span).filter(|_| is_first) {
                bucket.shortcut.offer(span, thread, Serials::NONE);
            }
        });
    }

    /// `None` if the span is not being recorded.
    #[inline(always)]
    pub fn with<T>(&self, id: &Id, action: impl FnOnce(&mut OpenSpan) -> T) -> Option<T> {
        let bucket = self.bucket(id).get()?;
        bucket.contents.with(|contents| bucket.find(id, contents).map(action))
    }

    /// Adds the entry that `begin` makes, which also says whether the span is likely to end with it.
    #[inline(always)]
    pub fn enter(&self, id: &Id, begin: impl FnOnce(&mut OpenSpan) -> (Entry, bool)) {
        let Some(bucket) = self.bucket(id).get() else { return };
        bucket.contents.with(|contents| {
            let Some(span) = bucket.find(id, contents) else { return };
            let (entry, is_brief) = begin(span);
            // A thread that had the shortcut may be taking it at this very moment.
            let is_alone =
                span.entries.is_empty() && [0, entry.thread].contains(&span.shortcut_thread);
            if is_brief && is_alone && bucket.first_id.load(Relaxed) == id.into_u64() {
                bucket.shortcut.offer(span, entry.thread, entry.serials);
            }
            span.entries.push(entry);
        });
    }

    /// Makes the first entry of the span of `task`, if nothing has happened to it since `thread` created
    /// it. `begin` gives the entry's time and serials.
    #[inline(always)]
    pub fn enter_by_shortcut(
        &self,
        id: &Id,
        (thread, task): (ThreadId, u64),
        begin: impl FnOnce() -> Option<(u64, Serials)>,
    ) -> Option<()> {
        let shortcut = &self.bucket(id).get().filter(|it| it.has_shortcut(id, thread, 0))?.shortcut;
        let (ticks, serials) = (shortcut.task.load(Relaxed) == task).then(begin)??;
        shortcut.serials.store(serials.0, Relaxed);
        // Pairs with the load in `Shortcut::withdraw`.
        shortcut.entered_at.store(ticks, Release);
        Some(())
    }

    /// The task and the serials to end, if the span needs nothing else.
    #[inline(always)]
    pub fn exit_by_shortcut(&self, id: &Id, (thread, entries): Moment) -> Option<(u64, Serials)> {
        let shortcut = &self.bucket(id).get().filter(|it| it.has_shortcut(id, thread, 0))?.shortcut;
        // Pairs with the load in `Shortcut::withdraw`.
        shortcut.exited_at.store(entries, Release);
        Some((shortcut.task.load(Relaxed), Serials(shortcut.serials.load(Relaxed))))
    }

    /// Whether the span was just one entry, and has been forgotten.
    #[inline(always)]
    pub fn close_by_shortcut(&self, id: &Id, (thread, entries): Moment) -> bool {
        let bucket = self.bucket(id).get().filter(|it| it.has_shortcut(id, thread, entries));
        // Pairs with the load in `insert`.
        bucket.inspect(|bucket| bucket.first_id.store(0, Release)).is_some()
    }

    #[inline(always)]
    pub fn remove(&self, id: &Id, last_use: impl FnOnce(&mut OpenSpan)) {
        let Some(bucket) = self.bucket(id).get() else { return };
        bucket.contents.with(|contents| {
            if let Some(span) = bucket.find(id, contents) {
                last_use(span);
            }
            match bucket.first_id.load(Relaxed) == id.into_u64() {
                true => bucket.first_id.store(0, Relaxed),
                false => _ = contents.others.remove(&id.into_u64()),
            }
        });
    }

    /// Begins the async span of each span that nothing is running, and that was open at the last sweep.
    /// Otherwise a task that hangs after one poll would look as if it had finished.
    pub fn sweep(&self) {
        let sweep = |span: &mut OpenSpan| {
            if std::mem::replace(&mut span.was_swept, true) && span.entries.is_empty() {
                span.life.outlast();
            }
        };
        for bucket in self.0.iter().filter_map(OnceBox::get) {
            bucket.contents.with(|contents| {
                // A span that has the shortcut may close at any moment, without a word.
                if let id @ 1.. = bucket.first_id.load(Relaxed)
                    && bucket.shortcut.thread.load(Relaxed) == 0
                {
                    bucket.find(&Id::from_u64(id), contents).map(sweep);
                }
                contents.others.values_mut().for_each(|span| sweep(span));
            });
        }
    }

    #[inline(always)]
    fn bucket(&self, id: &Id) -> &OnceBox<Bucket> {
        &self.0[super::spread(id.into_u64() & (u64::MAX >> REUSE_BITS), BUCKET_BITS)]
    }
}
