//! Answers from a trace, whichever tool wrote it.
//!
//! Everything here streams: an [`Input`] is read from start to end, as often as a job needs, and
//! only sums and open spans stay in memory.

pub mod blobs;
pub mod check;
pub mod convert;
pub mod cut;
mod directory;
mod error;
mod events;
mod histogram;
pub mod input;
pub mod json;
pub mod merge;
mod names;
pub mod output;
pub mod report;
mod rewriter;
pub mod serve;
mod stacks;
mod switches;
mod timeline;

pub use error::{Error, Result};
pub use input::Input;
pub use rewriter::Written;
pub use stacks::function_of;
