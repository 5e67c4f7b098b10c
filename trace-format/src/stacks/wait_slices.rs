//! Shows each long wait in Perfetto, as a slice on a track beside its thread's.
//!
//! Perfetto has no view of samples that are not a CPU's, so the slice carries the stack as an
//! argument. These packets are derived from the samples each time a trace is written, and fxtrace's
//! own readers skip them.

use super::interning::MAX_ENTRIES;
use super::packets::{InternedString, NEEDS_STATE, PACKET_FIELD, STATE_CLEARED};
use super::sample::{Frame, Sample, Stack};
use super::wait::{Wait, WaitCause};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Shorter waits are too many to draw, and only some of them are sampled.
const MIN_LENGTH_NS: u64 = 1_000_000;
/// Above the sequences of the kinds of sample.
const SEQUENCE: u32 = 100;
const TRACK_NAME: &str = "waits";
const MAX_SHOWN_FRAMES: usize = 64;
const MAX_SHOWN_CHARS: usize = 200;
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;

#[derive(Default)]
pub struct WaitSlices {
    /// The pid and tid of each thread that has a track.
    tracks: FxHashSet<(u32, u32)>,
    names: FxHashMap<Arc<WaitCause>, u64>,
    /// Keyed by address. Holding the stack keeps another allocation from taking that address.
    stacks: FxHashMap<usize, (u64, Stack)>,
    entries: usize,
}

impl WaitSlices {
    pub fn encode(&mut self, sample: &Sample, wait: &Wait, out: &mut Vec<u8>) {
        let end_ns = sample.time_ns.saturating_add(wait.length_ns);
        if wait.length_ns < MIN_LENGTH_NS || i64::try_from(end_ns).is_err() {
            return;
        }
        let mut put = |packet: Packet| {
            let packet = Packet { sequence: SEQUENCE, ..packet };
            prost::encoding::message::encode(PACKET_FIELD, &packet, out);
        };
        if !(1..=MAX_ENTRIES).contains(&self.entries) {
            *self = Self::default();
            put(Packet { sequence_flags: STATE_CLEARED, ..Packet::default() });
        }
        let (pid, tid) = (sample.pid, sample.tid);
        let thread_track = (u64::from(pid) << 32 | u64::from(tid)) << 1 | 1 << 63;
        let track = thread_track | 1;
        if self.tracks.insert((pid, tid)) {
            self.entries += 1;
            let thread = Some(ThreadDescriptor { pid, tid });
            let name = TRACK_NAME.to_owned();
            for track in [
                TrackDescriptor { uuid: thread_track, thread, ..Default::default() },
                TrackDescriptor { uuid: track, parent: thread_track, name, thread: None },
            ] {
                put(Packet { track: Some(track), ..Packet::default() });
            }
        }
        let mut new = Interned::default();
        let begin = TrackEvent {
            arguments: self.arguments(&sample.stack, wait, &mut new),
            kind: SLICE_BEGIN,
            name: self.name(&wait.cause, &mut new),
            track,
        };
        let end = TrackEvent { kind: SLICE_END, track, ..Default::default() };
        let interned = (!new.names.is_empty() || !new.texts.is_empty()).then_some(new);
        for (time_ns, event, interned) in [(sample.time_ns, begin, interned), (end_ns, end, None)] {
            let (timestamp, event, sequence_flags) = (Some(time_ns), Some(event), NEEDS_STATE);
            put(Packet { timestamp, event, interned, sequence_flags, ..Packet::default() });
        }
    }

    fn name(&mut self, cause: &Arc<WaitCause>, new: &mut Interned) -> u64 {
        let iid = self.names.len() as u64 + 1;
        *self.names.entry(cause.clone()).or_insert_with(|| {
            self.entries += MAX_SHOWN_FRAMES;
            new.names.push(InternedString { iid, text: shortened(&cause.to_string()).into() });
            iid
        })
    }

    fn arguments(&mut self, stack: &Stack, wait: &Wait, new: &mut Interned) -> Vec<Annotation> {
        let iid = self.stacks.len() as u64 + 1;
        let (iid, _) = self.stacks.entry(Arc::as_ptr(stack).addr()).or_insert_with(|| {
            self.entries += MAX_SHOWN_FRAMES + stack.len();
            new.texts.push(InternedString { iid, text: text_of(stack).into_bytes() });
            (iid, stack.clone())
        });
        let named = |name: &str| Annotation { name: name.to_owned(), ..Default::default() };
        let ids = [("peer_pid", wait.peer_pid), ("holder_tid", wait.holder_tid)];
        let mut arguments = vec![Annotation { text: *iid, ..named("stack") }];
        arguments.extend(
            ids.into_iter().filter_map(|(name, id)| {
                Some(Annotation { number: Some(id?.into()), ..named(name) })
            }),
        );
        arguments.extend(wait.lock.map(|it| Annotation { pointer: Some(it), ..named("lock") }));
        arguments
    }
}

/// One frame a line, from the leaf up.
fn text_of(stack: &[Arc<Frame>]) -> String {
    let line = |frame: &Arc<Frame>| match frame.file.rsplit('/').next() {
        None | Some("") => shortened(&frame.function).to_owned(),
        Some(file) => {
            format!("{} ({}:{})", shortened(&frame.function), shortened(file), frame.line)
        }
    };
    let mut lines: Vec<_> = stack.iter().rev().take(MAX_SHOWN_FRAMES).map(line).collect();
    match stack.len() - lines.len() {
        0 if lines.is_empty() => lines.push("no stack".to_owned()),
        0 => {}
        more => lines.push(format!("and {more} more")),
    }
    lines.join("\n")
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_SHOWN_CHARS)]
}

/// The fields of `TracePacket` that slices use.
#[derive(prost::Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track: Option<TrackDescriptor>,
}

#[derive(prost::Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    parent: u64,
}

#[derive(prost::Message)]
struct ThreadDescriptor {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint32, tag = "2")]
    tid: u32,
}

#[derive(prost::Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    arguments: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    kind: u32,
    #[prost(uint64, tag = "10")]
    name: u64,
    #[prost(uint64, tag = "11")]
    track: u64,
}

/// `DebugAnnotation`, a slice's argument.
#[derive(prost::Message)]
struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    #[prost(uint64, optional, tag = "7")]
    pointer: Option<u64>,
    #[prost(string, tag = "10")]
    name: String,
    #[prost(uint64, tag = "17")]
    text: u64,
}

#[derive(prost::Message)]
struct Interned {
    #[prost(message, repeated, tag = "2")]
    names: Vec<InternedString>,
    #[prost(message, repeated, tag = "29")]
    texts: Vec<InternedString>,
}
