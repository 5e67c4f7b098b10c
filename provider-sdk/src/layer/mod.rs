//! Records the `tracing` crate's spans and events.

mod address_map;
mod callsite;
mod fast_path;
pub(crate) mod interest;
mod open_span;
mod recorder;
mod spans;
mod thread;
mod tracing_layer;
mod visit;

pub(crate) use recorder::sweep;
pub use tracing_layer::{TracingLayer, layer};
