//! The open spans of one subscriber, by their `tracing` ids.
//!
//! The registry's own extensions would cost more than everything else that the layer does.

use super::address_map::hash_to_index;
use super::fast_path::FastPath;
use super::open_span::OpenSpan;
use super::thread::{Entry, EntryMark, ThreadId};
use crate::lock::Locked;
use crate::write::Serials;
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::*};
use tracing_core::span::Id;

const BUCKET_BITS: u32 = 12;

/// A registry's id without its top bits, which count how often the slot has been reused. Hashing only the
/// rest keeps a thread in the same few buckets, which stay in its cache.
#[inline(always)]
pub(super) fn slot_of(id: &Id) -> u64 {
    const REUSE_BITS: u32 = 13;
    id.into_u64() & (u64::MAX >> REUSE_BITS)
}

/// Most buckets hold one span at a time, and the next span reuses its memory.
#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    /// The id of [`Contents::first`], or 0 if that slot is vacant. Only the lock's holder stores an id.
    first_id: AtomicU64,
    fast_path: FastPath,
    contents: Locked<Contents>,
}

#[derive(Default)]
struct Contents {
    first: OpenSpan,
    others: FxHashMap<u64, Box<OpenSpan>>,
}

impl Bucket {
    #[inline(always)]
    fn has_fast_path(&self, id: &Id, mark: EntryMark) -> bool {
        self.first_id.load(Relaxed) == id.into_u64() && self.fast_path.is_for(mark)
    }

    #[inline(always)]
    fn find<'a>(&self, id: &Id, contents: &'a mut Contents) -> Option<&'a mut OpenSpan> {
        if self.first_id.load(Relaxed) != id.into_u64() {
            return contents.others.get_mut(&id.into_u64()).map(Box::as_mut);
        }
        // A forked child empties a bucket that was locked at the fork, but `first_id` keeps its value.
        let span = Some(&mut contents.first).filter(|span| span.callsite.is_some())?;
        self.fast_path.withdraw(span);
        Some(span)
    }
}

pub(super) struct Spans([OnceBox<Bucket>; 1 << BUCKET_BITS]);

impl Spans {
    pub fn new() -> Self {
        Self([const { OnceBox::new() }; 1 << BUCKET_BITS])
    }

    /// Gives `fill` a span with no fields or entries. `fill` may name a thread to offer the fast path to.
    #[inline(always)]
    pub fn insert(&self, id: &Id, fill: impl FnOnce(&mut OpenSpan) -> Option<ThreadId>) {
        let bucket = self.bucket(id).get_or_init(Box::default);
        bucket.contents.with(|contents| {
            // Pairs with the store in `close_by_fast_path`.
            let is_first = bucket.first_id.load(Acquire) == 0;
            let span = if is_first {
                // See `sweep`.
                contents.first.task.end_async_span();
                bucket.first_id.store(id.into_u64(), Relaxed);
                bucket.fast_path.reset();
                contents.first.entries.clear();
                contents.first.task.fields.clear();
                (contents.first.was_swept, contents.first.fast_path_thread) = (false, 0);
                &mut contents.first
            } else {
                contents.others.entry(id.into_u64()).insert_entry(Box::default()).into_mut()
            };
            if let Some(thread) = fill(span).filter(|_| is_first) {
                bucket.fast_path.offer(span, thread, Serials::NONE);
            }
        });
    }

    /// `None` if the span is not being recorded.
    #[inline(always)]
    pub fn with<T>(&self, id: &Id, action: impl FnOnce(&mut OpenSpan) -> T) -> Option<T> {
        let bucket = self.bucket(id).get()?;
        bucket.contents.with(|contents| bucket.find(id, contents).map(action))
    }

    /// Adds the entry that `begin` makes, and offers the fast path if `begin` also says that the span is
    /// likely to close after this entry.
    #[inline(always)]
    pub fn enter(&self, id: &Id, begin: impl FnOnce(&mut OpenSpan) -> (Entry, bool)) {
        let Some(bucket) = self.bucket(id).get() else { return };
        bucket.contents.with(|contents| {
            let Some(span) = bucket.find(id, contents) else { return };
            let (entry, is_brief) = begin(span);
            // A thread that was offered the fast path earlier may be using it right now.
            let is_alone =
                span.entries.is_empty() && [0, entry.thread].contains(&span.fast_path_thread);
            if is_brief && is_alone && bucket.first_id.load(Relaxed) == id.into_u64() {
                bucket.fast_path.offer(span, entry.thread, entry.serials);
            }
            span.entries.push(entry);
        });
    }

    /// The span's fast path, if it belongs to `thread` and that thread has not exited the span.
    #[inline(always)]
    pub fn fast_path(&self, id: &Id, thread: ThreadId) -> Option<&FastPath> {
        let bucket = self.bucket(id).get().filter(|it| it.has_fast_path(id, (thread, 0)))?;
        Some(&bucket.fast_path)
    }

    /// Closes a span that had just one entry, for which nothing more is written. Says whether it could.
    #[inline(always)]
    pub fn close_by_fast_path(&self, id: &Id, mark: EntryMark) -> bool {
        let bucket = self.bucket(id).get().filter(|it| it.has_fast_path(id, mark));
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

    /// Begins the async span of each span that nothing is running, and that `is_due` picks. Otherwise a
    /// task that hangs after one poll would look as if it had finished.
    pub fn sweep(&self, is_due: impl Fn(&mut OpenSpan) -> bool) {
        let sweep = |span: &mut OpenSpan| {
            if is_due(span) && span.entries.is_empty() {
                span.task.ensure_async_span();
            }
        };
        for bucket in self.0.iter().filter_map(OnceBox::get) {
            bucket.contents.with(|contents| {
                if let id @ 1.. = bucket.first_id.load(Relaxed) {
                    bucket.find(&Id::from_u64(id), contents).map(sweep);
                }
                // The first span may close by its fast path, unaware of an async span that has just begun.
                // Whoever next finds the slot vacant ends that async span.
                if bucket.first_id.load(Relaxed) == 0 {
                    contents.first.task.end_async_span();
                }
                contents.others.values_mut().for_each(|span| sweep(span));
            });
        }
    }

    #[inline(always)]
    fn bucket(&self, id: &Id) -> &OnceBox<Bucket> {
        &self.0[hash_to_index(slot_of(id), BUCKET_BITS)]
    }
}
