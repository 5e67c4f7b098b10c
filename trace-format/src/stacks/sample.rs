//! A sample, and the frames of its stack.

use super::block::Block;
use super::kind::Kind;
use super::wait::Wait;
use crate::record::Thread;
use std::sync::Arc;

/// The most frames in a stack, inlined ones included. The writer keeps those nearest the leaf.
pub const MAX_STACK_FRAMES: usize = 4096;

/// Longer names and paths are cut.
pub(super) const MAX_TEXT_BYTES: usize = 4096;

/// A stack whose root frame's function starts with this is incomplete, and that frame says why.
pub const CUT_STACK_PREFIX: &str = "[stack cut";

/// A binary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path, or a name such as `[vdso]`.
    pub path: String,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Finds the debug file of a binary that has no build id.
    pub debug_link: Option<DebugLink>,
}

/// A binary's `.gnu_debuglink` section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DebugLink {
    /// The debug file's name.
    pub name: String,
    /// The checksum of the debug file's contents.
    pub crc32: u32,
}

/// How a frame that the recording could not name can be named later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// The frame has the best name that it can get.
    #[default]
    Done,
    /// The function is a stand-in, and the address is the exact one in the binary's own tables.
    ByAddress,
    /// The same for a binary that could not be read, so the address is an offset in its file.
    ByFileOffset,
}

/// A function in a stack. An inlined function is a frame of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name, which no other function of the module has.
    pub function: String,
    /// The binary that holds the code.
    pub module: Arc<Module>,
    /// The address within that binary.
    pub address: u64,
    /// The source file, or nothing.
    pub file: String,
    /// The line in that file, or 0.
    pub line: u32,
    /// Whether the frame still awaits its name.
    pub lookup: Lookup,
}

/// Frames, from the root to the leaf.
pub type Stack = Arc<[Arc<Frame>]>;

/// Where a thread was at one moment, and how much of something that moment stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// When, on the trace's clock. For a wait, its start.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The CPU.
    pub cpu: u32,
    /// What was sampled.
    pub kind: Kind,
    /// How much it stands for, in the kind's unit. The weights of one kind add up without bias.
    pub weight: u64,
    /// The stack. It is empty for a wait that was not looked at.
    pub stack: Stack,
    /// The details of a [`Kind::Wait`].
    pub wait: Option<Wait>,
    /// The details of a heap sample.
    pub block: Option<Box<Block>>,
}

impl Sample {
    /// The thread, as records name one.
    pub fn thread(&self) -> Thread {
        Thread { pid: self.pid.into(), tid: self.tid.into() }
    }
}
