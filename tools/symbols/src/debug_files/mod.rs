//! Finds the debug information that is kept apart from a binary.

mod folders;

pub use folders::{SYSTEM_DEBUG_DIR, find};
