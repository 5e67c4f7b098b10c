//! Thin wrappers over the kernel and libc.

pub mod library;
pub mod mapping;
pub mod thread;
