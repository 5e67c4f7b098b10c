//! The last stage: names stacks, writes the trace and keeps the summary.

mod counters;
mod heap;
mod notes;
mod samples;
mod stage;

pub use stage::Output;
