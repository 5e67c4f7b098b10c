//! Linux perf events as sources: samples, switches and mappings, and with privilege wake-ups.
//!
//! Each source has one ring for each CPU. A ring is owned by an event that counts nothing, so that it
//! outlives any profiled thread, and the events that do the work send their records to it.

mod access;
mod attach;
mod attributes;
mod cpu_wide;
mod open;
mod record;
mod ring;
mod rings;
mod sampler;
mod sys;
mod wakeups;

pub use access::{Access, diagnose};
pub use open::add_sources;
pub use record::parse_untrusted_ring;
#[cfg(test)]
pub use record::{Layout, Parser, StackLayout};
