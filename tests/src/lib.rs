//! What the end-to-end tests share.

mod perfetto;
mod sandbox;

pub use perfetto::Perfetto;
pub use sandbox::{Outcome, Running, Sandbox, program, wait_for};
