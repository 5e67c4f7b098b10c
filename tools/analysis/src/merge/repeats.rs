//! Finds what a machine's traces repeat.
//!
//! A rotated file starts with the begins of the spans that were open, and snapshots may overlap. So
//! while one part is copied, whatever the next may hold too is remembered: everything from that
//! part's first time on, and the begins of the spans that reach that far.

use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Thread};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};

/// A time, and a hash of the rest.
type Key = (u64, u64);

#[derive(Clone, Copy, Default)]
struct Copies {
    count: u32,
    /// A part that starts after this time cannot repeat the record.
    until: u64,
}

#[derive(Default)]
struct Track {
    /// The spans that earlier parts left open, and that this one has not mentioned.
    inherited: Vec<Key>,
    /// This part's open spans, and whether each is open in the output.
    open: Vec<(Key, bool)>,
    last_time: u64,
}

/// Spans to close before an event is written, since their ends fell between two parts.
#[derive(Default)]
pub(super) struct LostEnds {
    pub count: usize,
    pub time: u64,
}

#[derive(Default)]
pub(super) struct Repeats {
    pub count: u64,
    earlier: FxHashMap<Key, Copies>,
    remembered: FxHashMap<Key, Copies>,
    next_part_time: u64,
    tracks: FxHashMap<Thread, Track>,
    /// The async spans of which this part has shown one half, and whether that is the begin.
    async_halves: FxHashMap<Key, bool>,
}

impl Repeats {
    pub fn start_part(&mut self, next_part_time: Option<u64>) {
        let mut open = Vec::new();
        for track in self.tracks.values_mut() {
            for (key, is_in_output) in track.open.drain(..) {
                track.inherited.extend(is_in_output.then_some(key));
                open.push(key);
            }
        }
        open.extend(
            self.async_halves.drain().filter_map(|(key, is_begin)| is_begin.then_some(key)),
        );
        open.into_iter().for_each(|key| self.remember(key, u64::MAX));
        self.earlier.retain(|_, copies| copies.count > 0 && copies.until >= self.next_part_time);
        for (key, copies) in self.remembered.drain() {
            let earlier = self.earlier.entry(key).or_default();
            *earlier = Copies { count: earlier.count + copies.count, ..copies };
        }
        self.next_part_time = next_part_time.unwrap_or(u64::MAX);
    }

    /// Whether an earlier part had the record that `time` and `what` describe.
    pub fn has(&mut self, time: u64, what: impl Hash) -> bool {
        let key = (time, FxBuildHasher.hash_one(what));
        self.remember(key, time);
        self.take(key)
    }

    /// `None` if an earlier part had `event`.
    pub fn admit(&mut self, event: &Event, tables: &Tables) -> Option<LostEnds> {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        let what = (event.kind, thread, tables.bytes(event.name), event.detail);
        let is_repeat = match event.kind {
            EventKind::Begin => self.begin(thread, (time, FxBuildHasher.hash_one(what))),
            EventKind::End => {
                let ended = self.tracks.entry(thread).or_default().open.pop();
                if let Some((key, _)) = ended {
                    self.remember(key, time);
                }
                self.has(time, (event.kind, thread))
            }
            EventKind::AsyncBegin | EventKind::AsyncEnd => {
                // An end cannot know its begin's time, and our ids are unique without it.
                let key = (0, FxBuildHasher.hash_one((tables.bytes(event.name), event.detail)));
                let is_begin = event.kind == EventKind::AsyncBegin;
                if self.async_halves.remove(&key).is_none() {
                    self.async_halves.insert(key, is_begin);
                }
                if !is_begin {
                    self.remember(key, time);
                }
                let is_repeat = if is_begin { self.take(key) } else { self.has(time, what) };
                return (!is_repeat).then(LostEnds::default);
            }
            _ => self.has(time, what),
        };
        let track = self.tracks.entry(thread).or_default();
        match is_repeat {
            true => None,
            false if time < track.last_time => Some(LostEnds::default()),
            false => {
                let count = std::mem::take(&mut track.inherited).len();
                Some(LostEnds { count, time: std::mem::replace(&mut track.last_time, time) })
            }
        }
    }

    fn begin(&mut self, thread: Thread, key: Key) -> bool {
        let is_repeat = self.take(key);
        let track = self.tracks.entry(thread).or_default();
        let inherited =
            is_repeat.then(|| track.inherited.iter().position(|other| *other == key)).flatten();
        if let Some(place) = inherited {
            track.inherited.remove(place);
        }
        track.open.push((key, !is_repeat || inherited.is_some()));
        is_repeat
    }

    fn remember(&mut self, key: Key, until: u64) {
        if until >= self.next_part_time {
            let copies = self.remembered.entry(key).or_default();
            *copies = Copies { count: copies.count + 1, until };
        }
    }

    fn take(&mut self, key: Key) -> bool {
        let Some(copies) = self.earlier.get_mut(&key).filter(|copies| copies.count > 0) else {
            return false;
        };
        copies.count -= 1;
        self.count += 1;
        true
    }
}
