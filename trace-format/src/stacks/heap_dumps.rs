//! Shows heap samples in Perfetto, as the dumps behind its own heap flame graphs.
//!
//! A dump has the totals so far of each stack that has changed since the last. These packets are derived
//! from the samples each time a trace is written, and fxtrace's own readers skip them.

use super::kind::Kind;
use super::packets::{NEEDS_STATE, PACKET_FIELD};
use super::sample::{Sample, Stack};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Each dump is a mark on its process's track.
const DUMP_EVERY_NS: u64 = 10_000_000_000;
const HEAP_NAME: &str = "malloc";
const MONOTONIC_COARSE: u32 = 4;
const BOOTTIME: u32 = 6;

/// Bytes and blocks.
#[derive(Clone, Copy, Default)]
struct Amount(u64, f64);

#[derive(Default)]
struct Totals {
    allocated: Amount,
    freed: Amount,
    has_changed: bool,
}

#[derive(Default)]
struct Process {
    /// By the stack's number in the sequence.
    stacks: FxHashMap<u64, Totals>,
    changed: Vec<u64>,
    last_ns: u64,
}

/// The dumps of one packet sequence, which last only as long as its definitions do.
#[derive(Default)]
pub struct HeapDumps {
    /// Perfetto mixes up the totals of equal stacks, so the first number stands for them all.
    by_contents: FxHashMap<Stack, u64>,
    first_equal: FxHashMap<u64, u64>,
    processes: FxHashMap<u32, Process>,
    changed_pids: Vec<u32>,
    due_ns: Option<u64>,
    /// How many profile packets there have been.
    index: u64,
}

impl HeapDumps {
    /// Counts a sample whose stack has the number `iid`. Returns whether a dump is due.
    pub fn add(&mut self, sample: &Sample, iid: u64) -> bool {
        if sample.stack.is_empty() || i64::try_from(sample.time_ns).is_err() {
            return false;
        }
        let first_equal = || *self.by_contents.entry(sample.stack.clone()).or_insert(iid);
        let iid = *self.first_equal.entry(iid).or_insert_with(first_equal);
        let process = self.processes.entry(sample.pid).or_default();
        self.changed_pids.extend(process.changed.is_empty().then_some(sample.pid));
        process.last_ns = process.last_ns.max(sample.time_ns);
        let totals = process.stacks.entry(iid).or_default();
        process.changed.extend((!std::mem::replace(&mut totals.has_changed, true)).then_some(iid));
        let Amount(bytes, blocks) =
            if sample.kind == Kind::Free { &mut totals.freed } else { &mut totals.allocated };
        (*bytes, *blocks) = (bytes.saturating_add(sample.weight), *blocks + sample.blocks());
        sample.time_ns >= *self.due_ns.get_or_insert(sample.time_ns + DUMP_EVERY_NS)
    }

    /// Writes a dump of each process that has changed.
    pub fn dump(&mut self, sequence: u32, out: &mut Vec<u8>) {
        self.due_ns = None;
        let mut put = |packet: Packet| {
            prost::encoding::message::encode(PACKET_FIELD, &Packet { sequence, ..packet }, out);
        };
        let mut dumps = BTreeMap::new();
        for pid in self.changed_pids.drain(..) {
            let process = self.processes.entry(pid).or_default();
            let samples = process.changed.drain(..).filter_map(|callstack| {
                let totals = process.stacks.get_mut(&callstack)?;
                totals.has_changed = false;
                Some(HeapSample {
                    callstack,
                    allocated_bytes: totals.allocated.0,
                    freed_bytes: totals.freed.0,
                    allocated_blocks: totals.allocated.1.round() as u64,
                    freed_blocks: totals.freed.1.round() as u64,
                })
            });
            let (samples, time_ns, heap) = (samples.collect(), process.last_ns, HEAP_NAME.into());
            dumps.insert((time_ns, pid), Dump { pid, samples, time_ns, heap });
            // Two dumps of a process at one time would be one mark.
            process.last_ns += 1;
        }
        let Some(&(time_ns, _)) = dumps.keys().next_back() else { return };
        if self.index == 0 {
            // A dump's time is on this other clock, and Perfetto drops one that it cannot convert.
            let clocks = [MONOTONIC_COARSE, BOOTTIME].map(|id| Clock { id, time_ns: Some(0) });
            put(Packet { clocks: Some(Clocks { clocks: clocks.into() }), ..Packet::default() });
        }
        let profile = Some(Profile { dumps: dumps.into_values().collect(), index: self.index });
        put(Packet {
            time_ns: Some(time_ns),
            sequence_flags: NEEDS_STATE,
            profile,
            ..Packet::default()
        });
        self.index += 1;
    }
}

/// The fields of `TracePacket` that dumps use.
#[derive(prost::Message)]
struct Packet {
    #[prost(message, optional, tag = "6")]
    clocks: Option<Clocks>,
    #[prost(uint64, optional, tag = "8")]
    time_ns: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "37")]
    profile: Option<Profile>,
}

/// `ClockSnapshot`.
#[derive(prost::Message)]
struct Clocks {
    #[prost(message, repeated, tag = "1")]
    clocks: Vec<Clock>,
}

#[derive(prost::Message)]
struct Clock {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint64, optional, tag = "2")]
    time_ns: Option<u64>,
}

/// `ProfilePacket`.
#[derive(prost::Message)]
struct Profile {
    #[prost(message, repeated, tag = "5")]
    dumps: Vec<Dump>,
    #[prost(uint64, tag = "7")]
    index: u64,
}

/// `ProcessHeapSamples`.
#[derive(prost::Message)]
struct Dump {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<HeapSample>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(string, tag = "11")]
    heap: String,
}

#[derive(prost::Message)]
struct HeapSample {
    #[prost(uint64, tag = "1")]
    callstack: u64,
    #[prost(uint64, tag = "2")]
    allocated_bytes: u64,
    #[prost(uint64, tag = "3")]
    freed_bytes: u64,
    #[prost(uint64, tag = "5")]
    allocated_blocks: u64,
    #[prost(uint64, tag = "6")]
    freed_blocks: u64,
}
