//! Reads samples back out of a trace's Perfetto blobs.

use super::packets::{Interned, InternedString, PACKET_FIELD, Packet, STATE_CLEARED};
use super::{Frame, Module, Sample, Stack};
use crate::record::{Blob, Malformed};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_PACKET_BYTES: u64 = 64 << 20;
/// A packet's key and length.
const MAX_PREFIX_BYTES: usize = 11;

/// Give it every blob of a trace, in order.
#[derive(Default)]
pub struct SampleDecoder {
    /// The start of a packet that continues in the next blob.
    partial: Vec<u8>,
    sequences: FxHashMap<u32, Definitions>,
}

impl SampleDecoder {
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
            self.apply(packet, &mut found).ok_or(Malformed::BadPacket)?;
        }
        let used = pending.len() - rest.len();
        pending.drain(..used);
        self.partial = pending;
        Ok(())
    }

    fn apply(&mut self, packet: Packet, found: &mut impl FnMut(Sample)) -> Option<()> {
        let definitions = self.sequences.entry(packet.sequence).or_default();
        if packet.sequence_flags & STATE_CLEARED != 0 {
            *definitions = Definitions::default();
        }
        if let Some(interned) = packet.interned {
            definitions.add(*interned)?;
        }
        if let Some(sample) = packet.sample.filter(|sample| sample.callstack != 0) {
            found(Sample {
                time_ns: packet.timestamp?,
                pid: sample.pid?,
                tid: sample.tid?,
                cpu: sample.cpu,
                stack: definitions.stacks.get(&sample.callstack)?.clone(),
            });
        }
        Some(())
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
    function_names: Strings,
    source_paths: Strings,
    mapping_paths: Strings,
    build_ids: Strings,
    modules: FxHashMap<u64, Arc<Module>>,
    frames: FxHashMap<u64, Arc<Frame>>,
    stacks: FxHashMap<u64, Stack>,
}

impl Definitions {
    fn add(&mut self, new: Interned) -> Option<()> {
        self.function_names.add(new.function_names);
        self.source_paths.add(new.source_paths);
        self.mapping_paths.add(new.mapping_paths);
        self.build_ids.add(new.build_ids);
        for mapping in new.mappings {
            let parts = mapping.path_parts.iter().map(|iid| self.mapping_paths.text(*iid));
            let mut path = parts.collect::<Vec<_>>().join("/");
            if !path.starts_with(['[', '/']) && !path.is_empty() {
                path.insert(0, '/');
            }
            let build_id = self.build_ids.bytes(mapping.build_id).to_vec();
            self.modules.insert(mapping.iid, Arc::new(Module { path, build_id }));
        }
        for frame in new.frames {
            let resolved = Frame {
                function: self.function_names.text(frame.function_name),
                module: self.modules.get(&frame.mapping).cloned().unwrap_or_default(),
                address: frame.address,
                file: self.source_paths.text(frame.source_path),
                line: frame.line,
            };
            self.frames.insert(frame.iid, Arc::new(resolved));
        }
        for stack in new.callstacks {
            let frames = stack.frames.iter().map(|iid| self.frames.get(iid).cloned());
            self.stacks.insert(stack.iid, frames.collect::<Option<_>>()?);
        }
        Some(())
    }
}

#[derive(Default)]
struct Strings(FxHashMap<u64, Vec<u8>>);

impl Strings {
    fn add(&mut self, new: Vec<InternedString>) {
        self.0.extend(new.into_iter().map(|string| (string.iid, string.text)));
    }

    fn bytes(&self, iid: u64) -> &[u8] {
        self.0.get(&iid).map_or(&[], Vec::as_slice)
    }

    fn text(&self, iid: u64) -> String {
        String::from_utf8_lossy(self.bytes(iid)).into_owned()
    }
}
