//! `--on-file`: a command that runs on each finished file, to upload or convert it.
//!
//! The session puts files in a `queue`, and a `runner` process runs the command on one after another.
//! The two talk over a socket, with the `messages` that are defined there.

mod command;
mod messages;
mod queue;
mod runner;

pub use command::FileCommand;
pub use queue::{FileQueue, Unhandled};
