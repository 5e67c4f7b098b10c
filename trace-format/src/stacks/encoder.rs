//! Turns samples into Perfetto packets.
//!
//! Perfetto learns what was sampled from the defaults of a packet sequence, so each kind has its own
//! sequence.

use super::block::Block;
use super::heap_dumps::HeapDumps;
use super::interning::{Interner, MAX_ENTRIES};
use super::kind::{Kind, Kinds};
use super::packets::{self, NEEDS_STATE, PACKET_FIELD, Packet, STATE_CLEARED};
use super::sample::Sample;
use super::wait_slices::WaitSlices;
use crate::conventions::MAX_CPU;

const HEAP_SEQUENCE: u32 = Kind::Alloc as u32 + 1;

#[derive(Default)]
pub(crate) struct SampleEncoder {
    /// Indexed by kind.
    sequences: Vec<Sequence>,
    wait_slices: WaitSlices,
    /// How long a sequence goes on before its definitions start afresh, if they do not get too many first.
    pub definitions_period_ns: Option<u64>,
    heap_dumps: HeapDumps,
}

#[derive(Default)]
struct Sequence {
    interner: Interner,
    /// The weight that the defaults state, so that samples with that weight need not.
    usual_weight: u64,
    started_ns: u64,
}

impl SampleEncoder {
    pub fn encode(&mut self, sample: &Sample, out: &mut Vec<u8>) {
        let is_heap = Kinds::HEAP.contains(sample.kind);
        let kind = if is_heap { Kind::Alloc } else { sample.kind };
        let index = kind as usize;
        if self.sequences.len() <= index {
            self.sequences.resize_with(index + 1, Sequence::default);
        }
        let Sequence { interner, usual_weight, started_ns } = &mut self.sequences[index];
        let mut packet = Packet {
            timestamp: Some(sample.time_ns),
            sequence: index as u32 + 1,
            sequence_flags: NEEDS_STATE,
            ..Packet::default()
        };
        let age_ns = sample.time_ns.saturating_sub(*started_ns);
        let is_old = self.definitions_period_ns.is_some_and(|period_ns| age_ns >= period_ns);
        if is_old || !(1..=MAX_ENTRIES).contains(&interner.entries) {
            *started_ns = sample.time_ns;
            if is_heap {
                std::mem::take(&mut self.heap_dumps).dump(HEAP_SEQUENCE, out);
            }
            let is_typed = sample.kind != Kind::Untyped;
            (*interner, *usual_weight) =
                (Interner::default(), if is_typed { sample.weight } else { 1 });
            packet.sequence_flags = STATE_CLEARED;
            packet.defaults = is_typed.then(|| defaults(kind, sample.weight));
        }
        let callstack = interner.stack(&sample.stack, &mut packet.interned);
        let body = Some(packets::PerfSample {
            cpu: sample.cpu.min(MAX_CPU.into()),
            pid: Some(sample.pid),
            tid: Some(sample.tid),
            callstack,
            weight: (sample.weight != *usual_weight && sample.kind != Kind::Untyped)
                .then_some(sample.weight),
        });
        match Kinds::ON_CPU.contains(sample.kind) {
            true => packet.sample = body,
            false => packet.off_cpu_sample = body,
        }
        if let Some(wait) = &sample.wait {
            packet.wait = Some(packets::Wait {
                length_ns: (wait.length_ns != sample.weight).then_some(wait.length_ns),
                cause: interner.wait_cause(&wait.cause, &mut packet.interned),
                continued: wait.continued,
                unfinished: wait.unfinished,
                peer_pid: wait.peer_pid,
                lock: wait.lock,
                holder_tid: wait.holder_tid,
            });
            self.wait_slices.encode(sample, wait, out);
        }
        if is_heap {
            let Block { id, size, age_ns, is_unknown } =
                sample.block.as_deref().copied().unwrap_or_default();
            let (is_free, is_retained) = (sample.kind == Kind::Free, sample.kind == Kind::Retained);
            packet.block = Some(Box::new(packets::Block {
                id,
                size,
                age_ns,
                is_free,
                is_retained,
                is_unknown,
            }));
        }
        prost::encoding::message::encode(PACKET_FIELD, &packet, out);
        if is_heap && self.heap_dumps.add(sample, callstack) {
            self.complete(out);
        }
    }

    /// Writes what is derived from the samples so far, since the trace may end here.
    pub fn complete(&mut self, out: &mut Vec<u8>) {
        self.heap_dumps.dump(HEAP_SEQUENCE, out);
    }
}

fn defaults(kind: Kind, period: u64) -> Box<packets::Defaults> {
    let (name, unit) = (kind.name().to_owned(), kind.unit().name().to_owned());
    let timebase = Some(packets::Timebase { period, name, unit });
    Box::new(packets::Defaults { samples: Some(packets::PerfSampleDefaults { timebase }) })
}
