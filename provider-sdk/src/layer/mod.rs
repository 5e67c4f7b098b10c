//! Records the `tracing` crate's spans and events, without changing what the program's own layers see.
//!
//! `tracing` has one answer to "is this span on?" for the whole subscriber. A span that is turned on for
//! a recording alone would become `Span::current()`, and the parent of other spans, for every layer. So
//! the work is split in two:
//!
//! - [`layer`] records what it is shown, and turns nothing on.
//! - [`subscriber`] wraps the program's subscriber, turns on what only recordings want, and keeps that
//!   from the wrapped subscriber.
//!
//! The SDK's thread runs what is in `listener`. None of that calls a subscriber or holds a
//! reference to one, so the program's callbacks and destructors run only on the program's threads.

mod address_map;
mod callsite;
mod fast_path;
mod hidden;
mod interest;
mod listener;
mod open_span;
mod position;
mod private_spans;
mod recorder;
mod root_event;
mod spans;
mod subscriber;
mod thread;
mod tracing_layer;
mod visit;

pub use subscriber::subscriber;
pub use tracing_layer::{TracingLayer, layer};
