//! The open spans of one subscriber, by their `tracing` ids.
//!
//! The registry's own extensions would cost more than everything else that the layer does.

use super::callsite::Callsite;
use super::shortcut::Shortcut;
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
    pub shortcut_thread: ThreadId,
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

impl Bucket {
    #[inline(always)]
    fn has_shortcut(&self, id: &Id, moment: Moment) -> bool {
        self.first_id.load(Relaxed) == id.into_u64() && self.shortcut.is_for(moment)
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
                bucket.shortcut.reset();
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

    /// The span's shortcut, if `thread` may take it and has not exited.
    #[inline(always)]
    pub fn shortcut(&self, id: &Id, thread: ThreadId) -> Option<&Shortcut> {
        let bucket = self.bucket(id).get().filter(|it| it.has_shortcut(id, (thread, 0)))?;
        Some(&bucket.shortcut)
    }

    /// Whether the span was just one entry, and has been forgotten.
    #[inline(always)]
    pub fn close_by_shortcut(&self, id: &Id, moment: Moment) -> bool {
        let bucket = self.bucket(id).get().filter(|it| it.has_shortcut(id, moment));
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
                    && !bucket.shortcut.is_offered()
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
