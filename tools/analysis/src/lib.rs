//! Answers from a trace, whichever tool wrote it.
//!
//! Everything here streams: an [`Input`] is read from start to end, as often as a job needs, and
//! only sums and open spans stay in memory. `input` decodes records, `timeline` pairs them into
//! spans, and each command has a module on top of one of those two.

mod blobs;
mod check;
pub mod convert;
pub mod cut;
mod error;
mod events;
mod external_sort;
mod functions;
mod histogram;
mod input;
mod json;
mod map_stacks;
pub mod merge;
mod names;
mod output;
mod processes;
mod ranges;
pub mod report;
mod rewriter;
mod scan;
mod scope;
mod selecting;
pub mod serve;
mod stacks;
mod timeline;
mod trees;
pub mod viewer;
mod waits;

pub use blobs::{SavedBlob, save_blobs};
pub use check::{Counts, check, record_name};
pub use error::{Error, Result};
pub use functions::function_of;
pub use input::{Input, is_standard};
pub use json::without_controls;
pub use map_stacks::map_stacks;
pub use output::{Output, check_output};
pub use rewriter::Written;
pub use scan::{Damage, Scan, Visitor};
pub use scope::Scope;
