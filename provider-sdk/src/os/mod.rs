//! Thin wrappers over the kernel and libc.

pub mod fork;
pub mod library;
pub mod loaded_code;
pub mod memory;
pub mod stack;
pub mod thread;
