//! Recordings that go on in the background under a name, and what other processes can do to them.

mod control;
mod start;
mod state_file;

pub use control::{Reply, Saved, snapshot, stop};
pub use start::start;
