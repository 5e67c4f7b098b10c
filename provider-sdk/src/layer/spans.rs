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

/// Lets a bucket's first span exit and close without the lock, while its one entry is all that has
/// happened to it. Only the thread that filled it in acts on it, and the registry orders a span's close
/// after its other uses, so nothing here needs an ordering.
#[derive(Default)]
struct Shortcut {
    /// The thread that may take it, or 0. Any use of the span under the lock withdraws it.
    thread: AtomicU64,
    task: AtomicU64,
    serials: AtomicU64,
    /// That thread's count of entries when it exited, or 0 if it has not.
    exited_at: AtomicU64,
}

impl Bucket {
    #[inline(always)]
    fn has_shortcut(&self, id: &Id, thread: ThreadId, exited_at: u64) -> bool {
        self.first_id.load(Relaxed) == id.into_u64()
            && self.shortcut.thread.load(Relaxed) == thread
            && self.shortcut.exited_at.load(Relaxed) == exited_at
            && thread != 0
    }

    /// The span, brought up to date with an exit that took the shortcut.
    #[inline(always)]
    fn find<'a>(&self, id: &Id, contents: &'a mut Contents) -> Option<&'a mut OpenSpan> {
        if self.first_id.load(Relaxed) != id.into_u64() {
            return contents.others.get_mut(&id.into_u64()).map(Box::as_mut);
        }
        let span = &mut contents.first;
        self.shortcut.thread.store(0, Relaxed);
        if let exited_at @ 1.. = self.shortcut.exited_at.load(Relaxed) {
            self.shortcut.exited_at.store(0, Relaxed);
            if !span.entries.is_empty() {
                span.last_exit = (span.entries.remove(0).thread, exited_at);
            }
        }
        // A forked child may have had to start the bucket afresh.
        span.callsite.is_some().then_some(span)
    }
}

pub(super) struct Spans(Box<[OnceBox<Bucket>; 1 << BUCKET_BITS]>);

impl Spans {
    pub fn new() -> Self {
        Self(Box::new([const { OnceBox::new() }; 1 << BUCKET_BITS]))
    }

    /// Gives `fill` a span with no fields or entries.
    #[inline(always)]
    pub fn insert(&self, id: &Id, fill: impl FnOnce(&mut OpenSpan)) {
        let bucket = self.bucket(id).get_or_init(Box::default);
        bucket.contents.with(|contents| {
            // Pairs with the store in `close_by_shortcut`.
            fill(if bucket.first_id.load(Acquire) == 0 {
                bucket.first_id.store(id.into_u64(), Relaxed);
                bucket.shortcut.thread.store(0, Relaxed);
                bucket.shortcut.exited_at.store(0, Relaxed);
                contents.first.entries.clear();
                contents.first.life.fields.clear();
                &mut contents.first
            } else {
                contents.others.entry(id.into_u64()).insert_entry(Box::default()).into_mut()
            });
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
            if is_brief && span.entries.is_empty() && bucket.first_id.load(Relaxed) == id.into_u64()
            {
                bucket.shortcut.task.store(span.life.id, Relaxed);
                bucket.shortcut.serials.store(entry.serials.0, Relaxed);
                bucket.shortcut.thread.store(entry.thread, Relaxed);
            }
            span.entries.push(entry);
        });
    }

    /// The task and the serials to end, if the span needs nothing else.
    #[inline(always)]
    pub fn exit_by_shortcut(&self, id: &Id, (thread, entries): Moment) -> Option<(u64, Serials)> {
        let shortcut = &self.bucket(id).get().filter(|it| it.has_shortcut(id, thread, 0))?.shortcut;
        shortcut.exited_at.store(entries, Relaxed);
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

    #[inline(always)]
    fn bucket(&self, id: &Id) -> &OnceBox<Bucket> {
        &self.0[super::spread(id.into_u64() & (u64::MAX >> REUSE_BITS), BUCKET_BITS)]
    }
}
