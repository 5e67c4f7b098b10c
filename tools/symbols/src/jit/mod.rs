//! The names of code that a process generates as it runs.
//!
//! Each [`source::JitSource`] reads one of the files in which JIT compilers list their code, and
//! [`JitNames`] keeps what they list, with the times.

mod jitdump;
mod names;
mod perf_map;
mod source;

pub use names::JitNames;
