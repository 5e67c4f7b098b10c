//! What a trace file holds.
//!
//! - [`record`] encodes and decodes Fuchsia trace format (FXT) records. A trace is a sequence of
//!   little-endian 64-bit *words*.
//! - [`Reader`] streams any tool's FXT, and [`TraceWriter`] writes traces that stand alone.
//! - [`redact`] masks the secrets in events, and [`async_pairs`] pairs the halves of async spans.
//! - [`stacks`] holds stack samples, and [`schedule`] switches and wake-ups.
//! - [`fields`] selects spans by their fields.
//! - [`mod@file`] creates the files that traces are written to, and [`compression`] packs and unpacks them.
//! - [`conventions`] names what fxtrace adds on top of FXT, and [`categories`] selects events.

#[cfg(target_endian = "big")]
compile_error!("fxtrace reads and writes FXT words in place, which needs a little-endian target");

pub mod categories;
pub mod conventions;
pub mod record;
pub mod words;

#[cfg(feature = "files")]
pub mod async_pairs;
#[cfg(feature = "files")]
pub mod compression;
#[cfg(feature = "files")]
pub mod fields;
#[cfg(feature = "files")]
pub mod file;
#[cfg(feature = "files")]
pub mod reader;
#[cfg(feature = "files")]
pub mod redact;
#[cfg(feature = "files")]
pub mod schedule;
#[cfg(feature = "files")]
pub mod stacks;
#[cfg(feature = "files")]
pub mod writer;

#[cfg(feature = "files")]
pub use {reader::Reader, writer::TraceWriter};
