//! The open spans of one subscriber, by their `tracing` ids.
//!
//! The registry's own extensions would cost more than everything else that the layer does.

use super::callsite::Callsite;
use super::thread::ThreadId;
use crate::lock::Locked;
use crate::task::Life;
use crate::write::Serials;
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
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
    /// The [`ThreadState::moment`](super::thread::ThreadState::moment) of the latest exit.
    pub last_exit: (ThreadId, u64),
}

/// Most buckets hold one span at a time, whose memory the next one reuses.
#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    /// The id of `first`, or 0 if that is vacant.
    first_id: u64,
    first: OpenSpan,
    others: FxHashMap<u64, Box<OpenSpan>>,
}

pub(super) struct Spans(Box<[OnceBox<Locked<Bucket>>; 1 << BUCKET_BITS]>);

impl Spans {
    pub fn new() -> Self {
        Self(Box::new([const { OnceBox::new() }; 1 << BUCKET_BITS]))
    }

    /// Gives `fill` a span with no fields or entries.
    #[inline(always)]
    pub fn insert(&self, id: &Id, fill: impl FnOnce(&mut OpenSpan)) {
        self.bucket(id).get_or_init(Box::default).with(|bucket| {
            fill(if bucket.first_id == 0 {
                bucket.first_id = id.into_u64();
                &mut bucket.first
            } else {
                bucket.others.entry(id.into_u64()).insert_entry(Box::default()).into_mut()
            });
        });
    }

    /// `None` if the span is not being recorded.
    #[inline(always)]
    pub fn with<T>(&self, id: &Id, action: impl FnOnce(&mut OpenSpan) -> T) -> Option<T> {
        self.bucket(id).get()?.with(|bucket| {
            Some(action(match bucket.first_id == id.into_u64() {
                true => &mut bucket.first,
                false => bucket.others.get_mut(&id.into_u64())?,
            }))
        })
    }

    #[inline(always)]
    pub fn remove(&self, id: &Id, last_use: impl FnOnce(&mut OpenSpan)) {
        let Some(bucket) = self.bucket(id).get() else { return };
        bucket.with(|bucket| {
            if bucket.first_id == id.into_u64() {
                last_use(&mut bucket.first);
                bucket.first_id = 0;
                bucket.first.entries.clear();
                bucket.first.life.fields.clear();
            } else if let Some(mut span) = bucket.others.remove(&id.into_u64()) {
                last_use(&mut span);
            }
        });
    }

    #[inline(always)]
    fn bucket(&self, id: &Id) -> &OnceBox<Locked<Bucket>> {
        &self.0[super::spread(id.into_u64() & (u64::MAX >> REUSE_BITS), BUCKET_BITS)]
    }
}
