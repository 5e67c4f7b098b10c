//! Numbers the names, frames and stacks of one packet sequence, and defines each at its first use.

use super::packets::{self, Interned, InternedString};
use super::sample::{Frame, MAX_STACK_FRAMES, MAX_TEXT_BYTES, Module, Stack};
use super::wait::WaitCause;
use crate::words::cut_text;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Definitions start afresh past this many frames and stack entries, which bounds the memory of the
/// writer and of every reader.
pub const MAX_ENTRIES: usize = 1 << 20;
/// What a frame or a wait's cause, with its text, counts against that limit.
const FRAME_ENTRIES: usize = 8;

/// The definitions that the packet being written must carry, if there are any.
pub type NewDefinitions = Option<Box<Interned>>;

#[derive(Default)]
pub struct Interner {
    function_names: Strings,
    source_paths: Strings,
    mapping_paths: Strings,
    build_ids: Strings,
    modules: FxHashMap<Arc<Module>, u64>,
    /// Keyed by address. Holding the `Arc` keeps another allocation from taking that address.
    frames: FxHashMap<usize, (u64, Arc<Frame>)>,
    stacks: FxHashMap<usize, (u64, Stack)>,
    wait_causes: FxHashMap<Arc<WaitCause>, u64>,
    pub entries: usize,
}

impl Interner {
    pub fn stack(&mut self, stack: &Stack, new: &mut NewDefinitions) -> u64 {
        if let Some((iid, _)) = self.stacks.get(&Arc::as_ptr(stack).addr()) {
            return *iid;
        }
        let new = new.get_or_insert_default();
        let kept = &stack[stack.len().saturating_sub(MAX_STACK_FRAMES)..];
        let frames = kept.iter().map(|frame| self.frame(frame, new)).collect();
        let iid = self.stacks.len() as u64 + 1;
        new.callstacks.push(packets::Callstack { iid, frames });
        self.stacks.insert(Arc::as_ptr(stack).addr(), (iid, stack.clone()));
        self.entries += kept.len() + 1;
        iid
    }

    pub fn wait_cause(&mut self, cause: &Arc<WaitCause>, new: &mut NewDefinitions) -> u64 {
        if let Some(iid) = self.wait_causes.get(cause) {
            return *iid;
        }
        let iid = self.wait_causes.len() as u64 + 1;
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        new.get_or_insert_default().wait_causes.push(packets::WaitCause {
            iid,
            syscall: cut(&cause.syscall),
            class: cause.class.name().to_owned(),
            object: cut(&cause.object),
        });
        self.wait_causes.insert(cause.clone(), iid);
        self.entries += FRAME_ENTRIES;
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
            lookup: frame.lookup as u32,
        });
        self.frames.insert(Arc::as_ptr(frame).addr(), (iid, frame.clone()));
        self.entries += FRAME_ENTRIES;
        iid
    }

    fn module(&mut self, module: &Arc<Module>, new: &mut Interned) -> u64 {
        if let Some(iid) = self.modules.get(module) {
            return *iid;
        }
        let iid = self.modules.len() as u64 + 1;
        // Perfetto puts a slash before each part of a path.
        let path = module.path.strip_prefix('/').unwrap_or(&module.path);
        let link = module.debug_link.as_ref();
        new.mappings.push(packets::Mapping {
            iid,
            build_id: self.build_ids.iid(&module.build_id, &mut new.build_ids),
            path_parts: vec![self.mapping_paths.iid(path.as_bytes(), &mut new.mapping_paths)],
            debug_link: link
                .map_or(0, |it| self.mapping_paths.iid(it.name.as_bytes(), &mut new.mapping_paths)),
            debug_link_crc32: link.map_or(0, |it| it.crc32),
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
