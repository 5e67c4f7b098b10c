//! Turns samples into Perfetto packets, defining each name, frame and stack before its first use.

use super::packets::{self, Interned, InternedString, NEEDS_STATE, PACKET_FIELD, Packet};
use super::{Frame, MAX_STACK_FRAMES, MAX_TEXT_BYTES, Module, Sample, Stack};
use crate::conventions::MAX_CPU;
use crate::words::cut_text;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Definitions start afresh past this many frames and stack entries, which bounds the memory of the
/// writer and of every reader.
const MAX_DEFINED_ENTRIES: usize = 1 << 20;
/// What a frame, with its names, counts against that limit.
const FRAME_ENTRIES: usize = 8;

#[derive(Default)]
pub(crate) struct SampleEncoder {
    function_names: Strings,
    source_paths: Strings,
    mapping_paths: Strings,
    build_ids: Strings,
    modules: FxHashMap<Arc<Module>, u64>,
    /// Keyed by address. Holding the `Arc` keeps another allocation from taking that address.
    frames: FxHashMap<usize, (u64, Arc<Frame>)>,
    stacks: FxHashMap<usize, (u64, Stack)>,
    defined_entries: usize,
}

impl SampleEncoder {
    pub fn encode(&mut self, sample: &Sample, out: &mut Vec<u8>) {
        if self.defined_entries > MAX_DEFINED_ENTRIES {
            *self = Self::default();
        }
        let sequence_flags =
            if self.stacks.is_empty() { packets::STATE_CLEARED } else { NEEDS_STATE };
        let mut interned = None;
        let callstack = match self.stacks.get(&Arc::as_ptr(&sample.stack).addr()) {
            Some((iid, _)) => *iid,
            None => self.define_stack(&sample.stack, interned.insert(Box::default())),
        };
        let packet = Packet {
            timestamp: Some(sample.time_ns),
            sequence: 1,
            interned,
            sequence_flags,
            sample: Some(packets::PerfSample {
                cpu: sample.cpu.min(MAX_CPU.into()),
                pid: Some(sample.pid),
                tid: Some(sample.tid),
                callstack,
            }),
        };
        prost::encoding::message::encode(PACKET_FIELD, &packet, out);
    }

    fn define_stack(&mut self, stack: &Stack, new: &mut Box<Interned>) -> u64 {
        let kept = &stack[stack.len().saturating_sub(MAX_STACK_FRAMES)..];
        let frames = kept.iter().map(|frame| self.frame(frame, new)).collect();
        let iid = self.stacks.len() as u64 + 1;
        new.callstacks.push(packets::Callstack { iid, frames });
        self.stacks.insert(Arc::as_ptr(stack).addr(), (iid, stack.clone()));
        self.defined_entries += kept.len() + 1;
        iid
    }

    fn frame(&mut self, frame: &Arc<Frame>, new: &mut Interned) -> u64 {
        if let Some((iid, _)) = self.frames.get(&Arc::as_ptr(frame).addr()) {
            return *iid;
        }
        let iid = self.frames.len() as u64 + 1;
        let mapping = self.module(&frame.module, new);
        new.frames.push(packets::Frame {
            iid,
            function_name: self
                .function_names
                .iid(frame.function.as_bytes(), &mut new.function_names),
            mapping,
            address: frame.address,
            source_path: match frame.file.as_bytes() {
                [] => 0,
                file => self.source_paths.iid(file, &mut new.source_paths),
            },
            line: frame.line,
        });
        self.frames.insert(Arc::as_ptr(frame).addr(), (iid, frame.clone()));
        self.defined_entries += FRAME_ENTRIES;
        iid
    }

    fn module(&mut self, module: &Arc<Module>, new: &mut Interned) -> u64 {
        if let Some(iid) = self.modules.get(module) {
            return *iid;
        }
        let iid = self.modules.len() as u64 + 1;
        // Perfetto puts a slash before each part of a path.
        let path = module.path.strip_prefix('/').unwrap_or(&module.path);
        new.mappings.push(packets::Mapping {
            iid,
            build_id: self.build_ids.iid(&module.build_id, &mut new.build_ids),
            path_parts: vec![self.mapping_paths.iid(path.as_bytes(), &mut new.mapping_paths)],
        });
        self.modules.insert(module.clone(), iid);
        iid
    }
}

#[derive(Default)]
struct Strings(FxHashMap<Box<[u8]>, u64>);

impl Strings {
    fn iid(&mut self, text: &[u8], new: &mut Vec<InternedString>) -> u64 {
        let text = cut_text(text, MAX_TEXT_BYTES);
        if let Some(iid) = self.0.get(text) {
            return *iid;
        }
        let iid = self.0.len() as u64 + 1;
        self.0.insert(text.into(), iid);
        new.push(InternedString { iid, text: text.to_vec() });
        iid
    }
}
