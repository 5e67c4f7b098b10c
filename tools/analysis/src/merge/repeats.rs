//! Finds the records that a machine's traces repeat.
//!
//! A rotated file starts with the begins of the spans that were open, and snapshots may overlap. So
//! while one part is copied, whatever later parts may hold too is remembered: everything from their
//! first time on, and the begins of the spans that reach that far.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};

/// A record's time, and a hash of the rest.
pub(super) type Key = (u64, u64);

pub(super) fn key(time: u64, what: impl Hash) -> Key {
    (time, FxBuildHasher.hash_one(what))
}

/// Records that are alike. A part may hold several, and a later part repeats at most that many.
#[derive(Clone, Copy, Default)]
struct Copies {
    count: u32,
    /// A part that starts after this time cannot repeat the record.
    until: u64,
}

#[derive(Default)]
pub(super) struct RecordSet {
    /// The records of earlier parts that this part has not repeated.
    earlier: FxHashMap<Key, Copies>,
    /// This part's records that a later part may repeat.
    remembered: FxHashMap<Key, Copies>,
    /// The first time of any later part.
    later_parts_from: u64,
}

impl RecordSet {
    pub fn start_part(&mut self, later_parts_from: u64) {
        self.earlier.retain(|_, copies| copies.count > 0 && copies.until >= self.later_parts_from);
        for (key, copies) in self.remembered.drain() {
            let earlier = self.earlier.entry(key).or_default();
            *earlier = Copies { count: earlier.count + copies.count, ..copies };
        }
        self.later_parts_from = later_parts_from;
    }

    /// Whether an earlier part had this record, which describes only its own moment.
    pub fn is_repeat(&mut self, key: Key) -> bool {
        self.remember(key, key.0);
        self.take(key).is_some()
    }

    /// Keeps the record for the parts that start by `until`.
    pub fn remember(&mut self, key: Key, until: u64) {
        if until >= self.later_parts_from {
            let copies = self.remembered.entry(key).or_default();
            *copies = Copies { count: copies.count + 1, until };
        }
    }

    /// If an earlier part had the record, forgets that copy and gives the time it was kept until.
    pub fn take(&mut self, key: Key) -> Option<u64> {
        let copies = self.earlier.get_mut(&key).filter(|copies| copies.count > 0)?;
        copies.count -= 1;
        Some(copies.until)
    }
}
