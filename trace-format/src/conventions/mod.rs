//! What fxtrace's traces say beyond plain FXT. All of it is made of ordinary records.
//!
//! Times are `CLOCK_BOOTTIME` nanoseconds.

pub mod heap;
pub mod ids;
mod names;
#[cfg(feature = "files")]
mod records;
mod samples;
mod tasks;
pub mod wakeups;

pub use ids::{FIRST_MADE_UP_TID, MAX_TASK_ID, notes_track};
pub use names::*;
#[cfg(feature = "files")]
pub use records::{Completeness, LifetimeChange, Missing, Origin};
pub use samples::*;
pub use tasks::*;

/// The data source that every provider has, its counters, and their arguments.
#[allow(missing_docs, reason = "each is its own text")]
pub mod process_source {
    pub const NAME: &str = "process";
    pub const CPU: &str = "cpu";
    pub const PERCENT: &str = "percent";
    pub const MEMORY: &str = "memory";
    pub const RESIDENT: &str = "resident";
    pub const ANONYMOUS: &str = "anonymous";
}
