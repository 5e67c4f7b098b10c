//! Work that runs in polls: a `tracing` span, or a future from [`task!`](crate::task).
//!
//! Each poll is a span of the thread that ran it. A task that outlasts its first poll also gets an
//! async span for its whole life, whose begin is written once that is known.
//!
//! A future is polled with a `waker` of ours, through which `wakeups` sees who makes it ready.

mod await_sites;
mod budget;
pub(crate) mod description;
pub(crate) mod fields;
mod future;
pub(crate) mod poll;
pub(crate) mod running;
pub(crate) mod state;
pub(crate) mod waiting;
mod waker;
mod wakeups;
mod watch;

pub use future::{Task, Traced};
pub use watch::{Watched, watch};
