//! What threads did when they were not running: how long, where, and on what.

mod frames;
mod site;
mod thread_clock;

pub use frames::{Owner, is_standard_library, is_users, owner};
pub use site::{WaitDetail, WaitSite};
pub use thread_clock::{ThreadClocks, ThreadTime};
