//! The model checker compiles [`handover`](super::handover) against its own atomics under this name.

pub(super) use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
