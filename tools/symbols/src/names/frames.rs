//! Makes each frame once. Equal frames share an allocation, which is how a trace defines each once.

use crate::tables::SourceLine;
use fxtrace_format::stacks::{Frame, Lookup, Module};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What an entry of a cache takes, beside its text or its list.
pub const ENTRY_BYTES: usize = 128;

/// The frames of one module.
pub struct Frames {
    module: Arc<Module>,
    /// From the outermost function to the innermost inlined one.
    by_address: FxHashMap<u64, Box<[Arc<Frame>]>>,
    by_line: FxHashMap<SourceLine, Arc<Frame>>,
    /// About how much memory the frames take.
    pub bytes: usize,
}

impl Frames {
    pub fn new(module: Arc<Module>) -> Self {
        Self { module, by_address: FxHashMap::default(), by_line: FxHashMap::default(), bytes: 0 }
    }

    /// For code that is in no binary, with a `name` such as `[kernel]`.
    pub fn named(name: &str) -> Self {
        Self::new(Arc::new(Module { path: name.to_owned(), ..Module::default() }))
    }

    pub fn get(&self, address: u64) -> Option<&[Arc<Frame>]> {
        self.by_address.get(&address).map(|frames| &**frames)
    }

    /// Makes the frames of the `lines` that are at `address`. A line's frame carries the first address at
    /// which the line was seen, unless the frame is to be looked up later, which needs the exact address.
    pub fn insert(
        &mut self,
        address: u64,
        lines: Vec<SourceLine>,
        lookup: Lookup,
    ) -> &[Arc<Frame>] {
        // A later lookup replaces one frame with all that it finds, so inlined frames rule it out.
        let frames = match &lines[..] {
            [line] if lookup != Lookup::Done => [self.make(line.clone(), address, lookup)].into(),
            _ => lines.into_iter().map(|line| self.of_line(line, address)).collect(),
        };
        self.remember(address, frames)
    }

    pub fn remember(&mut self, address: u64, frames: Box<[Arc<Frame>]>) -> &[Arc<Frame>] {
        self.bytes += ENTRY_BYTES;
        self.by_address.entry(address).insert_entry(frames).into_mut()
    }

    /// A frame with no address, file or line.
    pub fn of_function(&mut self, function: impl Into<String>) -> Arc<Frame> {
        self.of_line(SourceLine::in_function(function), 0)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.module.clone());
    }

    fn of_line(&mut self, line: SourceLine, address: u64) -> Arc<Frame> {
        if let Some(frame) = self.by_line.get(&line) {
            return frame.clone();
        }
        let frame = self.make(line.clone(), address, Lookup::Done);
        self.by_line.insert(line, frame.clone());
        frame
    }

    fn make(&mut self, line: SourceLine, address: u64, lookup: Lookup) -> Arc<Frame> {
        let SourceLine { function, file, number } = line;
        self.bytes += 2 * (ENTRY_BYTES + function.len() + file.len());
        Arc::new(Frame {
            function,
            module: self.module.clone(),
            address,
            file,
            line: number,
            lookup,
        })
    }
}
