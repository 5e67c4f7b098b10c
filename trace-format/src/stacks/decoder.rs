//! Reads samples back out of a trace's Perfetto blobs.

use super::block::Block;
use super::earlier::EarlierDefinitions;
use super::kind::{Kind, Kinds};
use super::packets::{self, Interned, InternedString, PACKET_FIELD, Packet, STATE_CLEARED};
use super::sample::{DebugLink, Frame, Lookup, MAX_TEXT_BYTES, Module, Sample, Stack};
use super::wait::{Wait, WaitCause, WaitClass};
use crate::record::{Blob, Malformed};
use crate::words::cut_text;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_PACKET_BYTES: u64 = 64 << 20;
/// The most memory that definitions may take. A small packet can repeat a long name in many frames.
const MAX_DEFINED_BYTES: usize = 512 << 20;
/// What a definition takes apart from its text and frames, and about what a sequence takes.
const ENTRY_BYTES: usize = 128;
const MAX_PATH_PARTS: usize = 64;
/// A packet's key and length.
const MAX_PREFIX_BYTES: usize = 11;

/// Takes every blob of a trace, in order.
pub struct SampleDecoder {
    wanted: Kinds,
    /// The start of a packet that continues in the next blob.
    partial: Vec<u8>,
    sequences: FxHashMap<u32, Definitions>,
    /// The sum of what the sequences hold.
    held_bytes: usize,
    defined_bytes: u64,
    reuses_definitions: bool,
}

impl SampleDecoder {
    /// A decoder that finds the `wanted` kinds of sample, and skips the others.
    pub fn new(wanted: Kinds) -> Self {
        let (partial, sequences) = Default::default();
        Self {
            wanted,
            partial,
            sequences,
            held_bytes: 0,
            defined_bytes: 0,
            reuses_definitions: false,
        }
    }

    /// When a sequence starts afresh and defines a stack again, samples get the allocation that they got
    /// before. The decoder then keeps the definitions from before the last fresh start too.
    pub fn reusing_definitions(self) -> Self {
        Self { reuses_definitions: true, ..self }
    }

    /// Calls `found` with each sample that `blob` completes. Other kinds of blob hold none.
    pub fn decode(&mut self, blob: &Blob, mut found: impl FnMut(Sample)) -> Result<(), Malformed> {
        if blob.kind != Blob::PERFETTO {
            return Ok(());
        }
        let mut pending = std::mem::take(&mut self.partial);
        pending.extend_from_slice(blob.payload);
        let mut rest = pending.as_slice();
        while let Some(bytes) = split_packet(&mut rest)? {
            let packet = Packet::decode(bytes).map_err(|_| Malformed::BadPacket)?;
            self.apply(packet, &mut found)?;
        }
        let used = pending.len() - rest.len();
        pending.drain(..used);
        self.partial = pending;
        Ok(())
    }

    /// About how much memory the frames, stacks and causes so far have taken. Samples keep theirs alive.
    pub fn defined_bytes(&self) -> u64 {
        self.defined_bytes
    }

    fn apply(&mut self, packet: Packet, found: &mut impl FnMut(Sample)) -> Result<(), Malformed> {
        if packet.sequence_flags & STATE_CLEARED != 0
            && let Some(old) = self.sequences.remove(&packet.sequence)
        {
            self.held_bytes -= old.earlier_bytes;
            if self.reuses_definitions {
                let earlier =
                    EarlierDefinitions::new(old.frames.into_values(), old.stacks.into_values());
                let fresh = Definitions { earlier, earlier_bytes: old.bytes, ..Default::default() };
                self.sequences.insert(packet.sequence, fresh);
            } else {
                self.held_bytes -= old.bytes;
            }
        }
        if packet.interned.is_some() || packet.defaults.is_some() {
            let room =
                MAX_DEFINED_BYTES.checked_sub(self.held_bytes).ok_or(Malformed::TooManyStacks)?;
            let definitions = self.sequences.entry(packet.sequence).or_default();
            if let Some(timebase) = packet.defaults.and_then(|it| it.samples?.timebase) {
                definitions.measure = Measure::of(&timebase);
            }
            let (before, repeated_before) = (definitions.bytes, definitions.repeated_bytes);
            let added = definitions.add(*packet.interned.unwrap_or_default(), before + room);
            self.held_bytes += definitions.bytes - before;
            let repeated = definitions.repeated_bytes - repeated_before;
            self.defined_bytes += (definitions.bytes - before - repeated) as u64;
            added?;
        }
        let Some(sample) = packet.sample.or(packet.off_cpu_sample).filter(|it| it.callstack != 0)
        else {
            return Ok(());
        };
        let definitions = self.sequences.get(&packet.sequence).ok_or(Malformed::BadPacket)?;
        let Measure { kind, usual_weight } = definitions.measure;
        let block = packet.block.filter(|_| kind == Some(Kind::Alloc));
        let kind = match block.as_deref() {
            Some(packets::Block { is_free: true, .. }) => Some(Kind::Free),
            Some(packets::Block { is_retained: true, .. }) => Some(Kind::Retained),
            _ => kind,
        };
        let Some(kind) = kind.filter(|kind| self.wanted.contains(*kind)) else { return Ok(()) };
        let weight = sample.weight.unwrap_or(usual_weight);
        let resolve = || {
            let stack = definitions.stacks.get(&sample.callstack)?.clone();
            let wait = match packet.wait {
                Some(wait) => Some(definitions.wait(&wait, weight)?),
                None => None,
            };
            let (pid, tid, cpu) = (sample.pid?, sample.tid?, sample.cpu);
            let block = block.map(|block| {
                let packets::Block { id, size, age_ns, is_unknown, .. } = *block;
                Box::new(Block { id, size, age_ns, is_unknown })
            });
            let time_ns = packet.timestamp?;
            Some(Sample { time_ns, pid, tid, cpu, kind, weight, stack, wait, block })
        };
        found(resolve().ok_or(Malformed::BadPacket)?);
        Ok(())
    }
}

/// What a sequence's samples measure.
#[derive(Clone, Copy)]
struct Measure {
    /// `None` for a kind that this version does not know.
    kind: Option<Kind>,
    usual_weight: u64,
}

impl Measure {
    fn of(timebase: &packets::Timebase) -> Self {
        match timebase.unit.as_str() {
            // Another tool wrote these defaults.
            "" => Self::default(),
            _ => Self { kind: Kind::named(&timebase.name), usual_weight: timebase.period },
        }
    }
}

impl Default for Measure {
    fn default() -> Self {
        Self { kind: Some(Kind::Untyped), usual_weight: 1 }
    }
}

/// Takes the next packet off `stream`, if all of it is there.
fn split_packet<'a>(stream: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let mut rest = *stream;
    if rest.is_empty() {
        return Ok(None);
    }
    if !matches!(decode_key(&mut rest), Ok((PACKET_FIELD, WireType::LengthDelimited))) {
        return Err(Malformed::BadPacket);
    }
    match decode_varint(&mut rest) {
        Ok(length @ ..=MAX_PACKET_BYTES) => {
            Ok(rest.split_off(..length as usize).inspect(|_| *stream = rest))
        }
        Err(_) if stream.len() < MAX_PREFIX_BYTES => Ok(None),
        _ => Err(Malformed::BadPacket),
    }
}

#[derive(Default)]
struct Definitions {
    measure: Measure,
    function_names: Strings,
    source_paths: Strings,
    mapping_paths: Strings,
    build_ids: Strings,
    modules: FxHashMap<u64, Arc<Module>>,
    frames: FxHashMap<u64, Arc<Frame>>,
    stacks: FxHashMap<u64, Stack>,
    wait_causes: FxHashMap<u64, Arc<WaitCause>>,
    /// About how much memory all of these take.
    bytes: usize,
    /// How much of that keeps nothing new alive: reused definitions, and the strings that frames copy.
    repeated_bytes: usize,
    earlier: EarlierDefinitions,
    earlier_bytes: usize,
}

impl Definitions {
    fn add(&mut self, new: Interned, max_bytes: usize) -> Result<(), Malformed> {
        let mut charge = |bytes: usize| {
            self.bytes += ENTRY_BYTES + bytes;
            (self.bytes <= max_bytes).then_some(()).ok_or(Malformed::TooManyStacks)
        };
        let string_bytes = self.function_names.add(new.function_names)
            + self.source_paths.add(new.source_paths)
            + self.mapping_paths.add(new.mapping_paths)
            + self.build_ids.add(new.build_ids);
        charge(string_bytes)?;
        self.repeated_bytes += ENTRY_BYTES + string_bytes;
        for mapping in new.mappings {
            let parts = mapping
                .path_parts
                .iter()
                .take(MAX_PATH_PARTS)
                .map(|iid| self.mapping_paths.text(*iid));
            let mut path = parts.collect::<Vec<_>>().join("/");
            if !path.starts_with(['[', '/']) && !path.is_empty() {
                path.insert(0, '/');
            }
            let build_id = self.build_ids.bytes(mapping.build_id).to_vec();
            let name = self.mapping_paths.text(mapping.debug_link);
            charge(path.len() + build_id.len() + name.len())?;
            let debug_link = (mapping.debug_link != 0)
                .then_some(DebugLink { name, crc32: mapping.debug_link_crc32 });
            self.modules.insert(mapping.iid, Arc::new(Module { path, build_id, debug_link }));
        }
        for frame in new.frames {
            let resolved = Frame {
                function: self.function_names.text(frame.function_name),
                module: self.modules.get(&frame.mapping).cloned().unwrap_or_default(),
                address: frame.address,
                file: self.source_paths.text(frame.source_path),
                line: frame.line,
                lookup: [Lookup::ByAddress, Lookup::ByFileOffset]
                    .into_iter()
                    .find(|lookup| *lookup as u32 == frame.lookup)
                    .unwrap_or_default(),
            };
            let bytes = resolved.function.len() + resolved.file.len();
            charge(bytes)?;
            let earlier = self.earlier.frame(&resolved);
            self.repeated_bytes += earlier.as_ref().map_or(0, |_| ENTRY_BYTES + bytes);
            self.frames.insert(frame.iid, earlier.unwrap_or_else(|| Arc::new(resolved)));
        }
        for stack in new.callstacks {
            let bytes = size_of_val(stack.frames.as_slice());
            charge(bytes)?;
            // Collecting through an `Option` would hide the length, and grow the list step by step.
            let mut frames = Vec::with_capacity(stack.frames.len());
            for iid in &stack.frames {
                frames.push(self.frames.get(iid).ok_or(Malformed::BadPacket)?.clone());
            }
            let earlier = self.earlier.stack(&frames);
            self.repeated_bytes += earlier.as_ref().map_or(0, |_| ENTRY_BYTES + bytes);
            self.stacks.insert(stack.iid, earlier.unwrap_or_else(|| frames.into()));
        }
        for packets::WaitCause { iid, syscall, class, object } in new.wait_causes {
            charge(syscall.len() + object.len())?;
            let class = WaitClass::named(&class);
            self.wait_causes.insert(iid, Arc::new(WaitCause { syscall, class, object }));
        }
        Ok(())
    }

    fn wait(&self, wait: &packets::Wait, weight: u64) -> Option<Wait> {
        Some(Wait {
            length_ns: wait.length_ns.unwrap_or(weight),
            continued: wait.continued,
            unfinished: wait.unfinished,
            cause: self.wait_causes.get(&wait.cause)?.clone(),
            peer_pid: wait.peer_pid,
            lock: wait.lock,
            holder_tid: wait.holder_tid,
        })
    }
}

#[derive(Default)]
struct Strings(FxHashMap<u64, Vec<u8>>);

impl Strings {
    /// Returns how much memory the new strings take.
    fn add(&mut self, new: Vec<InternedString>) -> usize {
        let cut = new.iter().map(|string| (string.iid, cut_text(&string.text, MAX_TEXT_BYTES)));
        let bytes = cut.clone().map(|(_, text)| ENTRY_BYTES + text.len()).sum();
        self.0.extend(cut.map(|(iid, text)| (iid, text.to_vec())));
        bytes
    }

    fn bytes(&self, iid: u64) -> &[u8] {
        self.0.get(&iid).map_or(&[], Vec::as_slice)
    }

    fn text(&self, iid: u64) -> String {
        String::from_utf8_lossy(self.bytes(iid)).into_owned()
    }
}
