//! CPU stack samples, and how they travel in a trace: as Perfetto packets inside FXT blobs.
//!
//! Frames and stacks are shared through `Arc`, and the writer defines each allocation once per trace,
//! so a producer keeps traces small by reusing its `Arc`s.

mod decoder;
mod encoder;
mod packets;

pub use decoder::SampleDecoder;
pub(crate) use encoder::SampleEncoder;

use crate::record::Thread;
use std::sync::Arc;

/// The most frames in a stack, inlined ones included. The writer keeps those nearest the leaf.
pub const MAX_STACK_FRAMES: usize = 4096;

/// Longer names and paths are cut.
const MAX_TEXT_BYTES: usize = 4096;

/// A stack whose root frame's function starts with this is incomplete, and that frame says why.
pub const CUT_STACK_PREFIX: &str = "[stack cut";

/// A binary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path, or a name such as `[vdso]`.
    pub path: String,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
}

/// A function in a stack. An inlined function is a frame of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name.
    pub function: String,
    /// The binary that holds the code.
    pub module: Arc<Module>,
    /// The address within that binary.
    pub address: u64,
    /// The source file, or nothing.
    pub file: String,
    /// The line in that file, or 0.
    pub line: u32,
}

/// Frames, from the root to the leaf.
pub type Stack = Arc<[Arc<Frame>]>;

/// What a thread was doing at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When, on the trace's clock.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The CPU.
    pub cpu: u32,
    /// The stack.
    pub stack: Stack,
}

impl Sample {
    /// The thread, as records name one.
    pub fn thread(&self) -> Thread {
        Thread { pid: self.pid.into(), tid: self.tid.into() }
    }
}
