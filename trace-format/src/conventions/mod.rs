//! What fxtrace's traces say beyond plain FXT. All of it is made of ordinary records.
//!
//! Times are `CLOCK_BOOTTIME` nanoseconds.

pub mod ids;
mod names;
#[cfg(feature = "files")]
mod records;
mod samples;
mod tasks;

pub use ids::{FIRST_MADE_UP_TID, MAX_TASK_ID, notes_track};
pub use names::*;
#[cfg(feature = "files")]
pub use records::{Completeness, LifetimeChange, Missing, Origin};
pub use samples::*;
pub use tasks::*;
