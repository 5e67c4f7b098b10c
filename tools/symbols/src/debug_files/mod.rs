//! Finds the debug information that is kept apart from a binary.
//!
//! Each [`DebugFileSource`] proposes paths, and [`DebugFiles`] checks what is there, so a file from
//! another build never gives names.

mod debuginfod;
mod folders;
mod index;
mod search;
mod source;

pub use debuginfod::Debuginfod;
pub use folders::Folders;
pub use index::BuildIdIndex;
pub use search::{DebugFiles, FoundFile};
pub use source::{DebugFileSource, Wanted};
