//! One provider, as the manager knows it.

mod counters;
mod overlay;
mod page;
mod process;
mod state;
mod tids;

pub(super) use counters::ProcessCounters;
pub(super) use page::{HeldPage, Unavailable};
pub(crate) use process::Process;
pub(super) use state::{Connection, Departure, Presence, Provider};
