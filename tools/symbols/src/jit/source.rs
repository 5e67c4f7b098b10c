//! The interface of a file in which a JIT compiler lists its code.

use std::ops::Range;

/// A piece of generated code.
pub struct JitCode {
    pub addresses: Range<u64>,
    pub name: JitName,
    /// When the code was put there, on the trace's clock, as well as the source can tell.
    pub since_ns: u64,
}

pub enum JitName {
    Given(String),
    /// The code was moved from this address, and keeps its name.
    MovedFrom(u64),
}

/// A file that a JIT compiler appends to.
pub trait JitSource: Send {
    /// Passes what was appended since the last call to `add`, in order. False if there is no file.
    fn read_new(&mut self, add: &mut dyn FnMut(JitCode)) -> bool;
}
