//! Thread states and running threads' stacks, for machines that deny perf events.
//!
//! One thread makes a *pass* 100 to 200 times a second. It finds the threads that have used CPU time
//! (`family`, `process`), estimates their switches (`timeline`), looks at those that are now blocked, and
//! stops those that are running for a moment (`tracer`), unless that could change a call (`caution`).

mod caution;
mod children;
mod family;
mod interrupted;
mod os;
mod poller;
mod process;
mod sampler;
mod source;
mod timeline;
mod tracer;

pub use children::{next_child_change, next_child_change_keeping};
pub use source::Polling;
