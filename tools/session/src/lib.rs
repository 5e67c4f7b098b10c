//! One user's recording: the command that it launches, its signals, files, triggers and profiler.
//! This is `trace record`, `start`, `snapshot` and `stop` without their arguments and printing.
//!
//! The manager collects the events, and writes them to descriptors that it is handed. The process that
//! asked for the recording, its *owner*, does everything else, with the user's own rights.

pub mod named;

mod background;
mod command;
mod conflicts;
mod destination;
mod error;
mod files;
mod group_signals;
mod heap;
mod inherited;
mod link;
mod manager;
mod memory_trigger;
mod numbered;
mod observer;
mod on_file;
mod os;
mod outcome;
mod periodic;
mod pidfd;
mod plan;
mod process_scope;
mod profiling;
mod program;
mod provider_stacks;
mod reconnect;
mod responder;
mod running;
mod signals;
mod stalls;
mod starting;
mod supervisor;
mod triggers;

pub use destination::Destination;
pub use error::Error;
pub use manager::{connect, serve_on_demand};
pub use observer::{Notice, Observer};
pub use on_file::{FileCommand, Unhandled};
pub use outcome::{CommandEnd, Outcome, Written};
pub use plan::Plan;
pub use starting::record;
