//! Replays the sources' events in time order, and so unwinds each stack against the code that its
//! process had mapped at that moment.
//!
//! The tracker learns of the world only through batches and a `System`, so tests can replay both.

mod maps;
mod processes;
mod providers;
#[cfg(test)]
mod replay_tests;
mod stage;
mod states;
mod system;
mod tracker;
mod unwinding;

pub use stage::run;
pub use system::LiveSystem;
pub use tracker::{Following, Settings, Tracker};
