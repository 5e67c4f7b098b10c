//! What a trace's heap samples say: who allocates, what stays, and what keeps growing.

mod contents;
mod growth;
mod log;
mod sites;
mod spans;
mod summary;

pub use contents::{HeapProcess, HeapSite, HeapSpan, HeapSummary};
pub(super) use log::HeapLog;
