//! Answers from a trace, whichever tool wrote it.
//!
//! Everything here streams: an [`Input`] is read from start to end, as often as a job needs, and
//! only sums and open spans stay in memory.

pub mod blobs;
pub mod check;
mod error;
pub mod input;
pub mod output;

pub use error::{Error, Result};
pub use input::Input;
