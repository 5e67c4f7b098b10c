//! Thin wrappers over the kernel and libc.

pub mod futex;
pub mod library;
pub mod mapping;
pub mod memfd;
pub mod packet;
pub mod thread;
