//! The library that `trace record --heap` preloads, so that `trace` is one file to install.

/// The shared library that `library/` builds. It is empty for a target that has no shared libraries.
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.so"));
