//! Work that runs in polls: a `tracing` span, or a future from [`task!`](crate::task).
//!
//! Each poll is a span of the thread that ran it. A task that outlasts its first poll also gets an
//! async span for its whole life, whose begin is written once that is known.

pub(crate) mod fields;
mod future;
pub(crate) mod poll;
pub(crate) mod running;
pub(crate) mod state;

pub use future::{Task, Traced};
