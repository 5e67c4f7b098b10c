//! Joins the parts of one machine: leaves out what they repeat, and ends the spans whose ends fell
//! between two parts.

use super::blocks::BlockJoiner;
use super::part::FirstTimes;
use super::repeats::{Key, RecordSet, key};
use crate::events;
use crate::stacks::{clipped, end_of};
use fxtrace_format::async_pairs::AsyncPairs;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Arguments, Event, EventKind, Thread};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::Sample;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
struct Track {
    /// The spans that earlier parts left open, and that this part has not mentioned.
    inherited: Vec<Key>,
    /// The end of the last part in which those spans were open.
    inherited_at: u64,
    /// This part's open spans, and whether each is open in the output.
    open: Vec<(Key, bool)>,
    last_time: u64,
}

/// An async span that is open in the output.
struct OpenAsync {
    /// The span's begin, as [`events::hold`] writes it.
    begin: Vec<u64>,
    /// The number of the last part that had that begin, and that part's end.
    seen_in: (usize, u64),
}

/// The time that a thread's waits cover.
#[derive(Default)]
struct WaitedTime {
    earlier_parts: Option<Range<u64>>,
    all_parts: Option<Range<u64>>,
}

#[derive(Default)]
pub(super) struct Joiner {
    /// How many records were left out.
    pub repeats: u64,
    /// The current part's number and last time.
    part: (usize, u64),
    events: RecordSet,
    notes: RecordSet,
    profile: RecordSet,
    tracks: FxHashMap<Thread, Track>,
    /// The async spans in the output, by a hash of their name.
    async_pairs: AsyncPairs<u64, Key>,
    open_async: FxHashMap<Key, OpenAsync>,
    waited: FxHashMap<u32, WaitedTime>,
    pub blocks: BlockJoiner,
}

impl Joiner {
    pub fn start_part(&mut self, last_ns: u64, later_parts: FirstTimes) {
        self.end_part();
        self.events.start_part(later_parts.events);
        self.profile.start_part(later_parts.profile);
        // Notes are few, and may be repeated long after their time.
        self.notes.start_part(0);
        self.waited.values_mut().for_each(|time| time.earlier_parts = time.all_parts.clone());
        self.part = (self.part.0 + 1, last_ns);
    }

    /// Whether `event` is new. If so, `end_lost` first gets the ends that must be written before it.
    pub fn admit(
        &mut self,
        event: &Event,
        tables: &Tables,
        mut end_lost: impl FnMut(Event),
    ) -> bool {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        let own_key = key(time, (event.kind, thread, tables.bytes(event.name), event.detail));
        let is_repeat = match event.kind {
            EventKind::Begin => self.begin(thread, own_key),
            EventKind::End => {
                if let Some((begin, _)) = self.tracks.entry(thread).or_default().open.pop() {
                    self.events.remember(begin, time);
                }
                self.events.is_repeat(key(time, (event.kind, thread)))
            }
            EventKind::AsyncBegin | EventKind::AsyncEnd => self.async_half(event, tables, own_key),
            _ if is_notes_track(thread) => self.notes.is_repeat(own_key),
            _ => self.events.is_repeat(own_key),
        };
        self.repeats += u64::from(is_repeat);
        let track = self.tracks.entry(thread).or_default();
        // A file's async begins may stand before the copies of its threads' open spans.
        if !is_repeat && !event.kind.is_async() && time >= track.last_time {
            let end = Event::new(EventKind::End, track.last_time, thread, "", "");
            track.inherited.drain(..).for_each(|_| end_lost(end));
            track.last_time = time;
        }
        !is_repeat
    }

    pub fn admit_schedule(&mut self, event: &ScheduleEvent) -> bool {
        let is_repeat = self.profile.is_repeat(key(event.time_ns, event));
        self.repeats += u64::from(is_repeat);
        !is_repeat
    }

    /// The part of `sample` that is new. Two parts may divide one wait differently, so waits are
    /// compared by the time that they cover.
    pub fn admit_sample(&mut self, sample: Sample) -> Option<Sample> {
        let (start, end) = (sample.time_ns, end_of(&sample));
        let new = if sample.wait.is_some() {
            let WaitedTime { earlier_parts, all_parts } =
                self.waited.entry(sample.tid).or_default();
            let all = all_parts.get_or_insert(start..end);
            *all = all.start.min(start)..all.end.max(end);
            let covered = earlier_parts.as_ref().filter(|earlier| earlier.contains(&start));
            clipped(sample, &(covered.map_or(start, |earlier| earlier.end)..=end))
        } else {
            let block = sample.block.as_ref().map(|block| block.id);
            let is_repeat =
                self.profile.is_repeat(key(start, (sample.pid, sample.tid, sample.kind, block)));
            let is_new =
                if block.is_some() { self.blocks.admit(&sample, is_repeat) } else { !is_repeat };
            is_new.then_some(sample)
        };
        self.repeats += u64::from(new.is_none());
        new
    }

    /// Gives `end_lost` an end for each span that is open in the output, but no longer was in a later
    /// part of its process. Such a span did end, so the result must not call it unfinished.
    pub fn finish(mut self, mut end_lost: impl FnMut(Event)) {
        self.end_part();
        let mut last_times = FxHashMap::<u64, u64>::default();
        for (thread, track) in &self.tracks {
            let last = last_times.entry(thread.pid).or_default();
            *last = track.last_time.max(*last);
        }
        let went_on = |pid, after| last_times.get(&pid).is_some_and(|last| *last > after);
        for (thread, track) in &self.tracks {
            if went_on(thread.pid, track.inherited_at) {
                let end = Event::new(EventKind::End, track.last_time, *thread, "", "");
                track.inherited.iter().for_each(|_| end_lost(end));
            }
        }
        for OpenAsync { begin, seen_in: (_, timestamp) } in self.open_async.into_values() {
            for begin in events::held(&begin) {
                if went_on(Tables::default().thread(begin.thread).pid, timestamp) {
                    let (kind, arguments) = (EventKind::AsyncEnd, Arguments::NONE);
                    end_lost(Event { kind, timestamp, arguments, ..begin });
                }
            }
        }
    }

    fn end_part(&mut self) {
        for track in self.tracks.values_mut() {
            for (key, is_in_output) in track.open.drain(..) {
                self.events.remember(key, u64::MAX);
                if is_in_output {
                    track.inherited.push(key);
                    track.inherited_at = track.inherited_at.max(self.part.1);
                }
            }
        }
    }

    fn begin(&mut self, thread: Thread, key: Key) -> bool {
        let is_repeat = self.events.take(key).is_some();
        let track = self.tracks.entry(thread).or_default();
        let inherited =
            is_repeat.then(|| track.inherited.iter().position(|other| *other == key)).flatten();
        if let Some(place) = inherited {
            track.inherited.remove(place);
        }
        track.open.push((key, !is_repeat || inherited.is_some()));
        is_repeat
    }

    /// Whether an async begin or end is a repeat.
    fn async_half(&mut self, event: &Event, tables: &Tables, own_key: Key) -> bool {
        let (id, (time, name)) = (event.detail, key(own_key.0, tables.bytes(event.name)));
        let pair = if event.kind == EventKind::AsyncEnd {
            if self.events.is_repeat(own_key) {
                return true;
            }
            self.async_pairs.end(id, name, time, ())
        } else if let Some(open) = self.open_async.get_mut(&own_key)
            && open.seen_in.0 < self.part.0
        {
            open.seen_in = (self.part.0, open.seen_in.1.max(self.part.1));
            return true;
        } else if let Some(until) = self.events.take(own_key) {
            self.events.remember(own_key, until);
            return true;
        } else {
            let mut begin = Vec::new();
            events::hold(event, tables, &mut begin);
            self.open_async.insert(own_key, OpenAsync { begin, seen_in: self.part });
            self.async_pairs.begin(id, name, time, own_key)
        };
        if let Some(pair) = pair {
            self.open_async.remove(&pair.begin);
            self.events.remember(pair.begin, pair.end_ns);
        }
        false
    }
}
