//! Samples stacks and thread states, and writes them as an FXT trace.
//!
//! ```text
//! perf's rings -\
//! the observer --+-> collector -> tracker -> output
//! an inlet -----/
//! ```
//!
//! Each stage is a thread, so that a slow stage never keeps the kernel's rings from draining.
//!
//! 1. The `collector` asks each `source` in turn for raw stacks and for what happened to threads.
//! 2. The tracker, in `tracking`, follows processes through those events in time order, and unwinds
//!    each stack to a list of addresses. Stack bytes go no further.
//! 3. The `output` names the addresses and writes the trace.
//!
//! What waits between the stages counts against one cap in bytes. Past the cap, new events are
//! dropped and counted.

mod collector;
mod cpu_time;
mod error;
mod heap_totals;
mod loss;
mod observer;
mod options;
mod output;
mod perf;
mod profiler;
mod queue;
mod rotation;
mod source;
mod summary;
mod threads;
mod tracking;
mod unwound;

pub use error::Error;
pub use loss::Loss;
pub use observer::{next_child_change, next_child_change_keeping};
pub use options::{
    OpenMaps, Options, Rate, SELF_CATEGORY, Sampling, Stall, StallWatch, Target, Unwind,
};
#[doc(hidden)]
pub use perf::parse_untrusted_ring;
pub use perf::{Access, diagnose};
pub use profiler::Profiler;
pub use source::Inlet;
pub use summary::Summary;
