//! Observes threads from outside, through `/proc`: where they wait, and, without perf, all the rest.
//!
//! - `look` reads a blocked thread's stack, call and object. That never wakes the thread.
//! - `waits` joins those looks with switches, which give each wait its start and its end.
//! - `beside_perf` is the source for when perf reports the switches.
//! - `polling` is the source for when perf is denied. It estimates the switches, and stops running
//!   threads for a moment to take their stacks.

mod access;
mod beside_perf;
mod look;
mod polling;
mod stalls;
mod waits;

pub use polling::{next_child_change, next_child_change_keeping};
pub use stalls::Stalls;

use crate::error::Error;
use crate::options::Options;
use crate::source::{Source, StackRoots};
use crate::summary::Summary;
use std::sync::Arc;

/// What the observer is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Where threads wait. An earlier source reports their switches.
    Waits,
    /// Everything, since there are no perf events.
    Polling,
}

/// Adds the observer, if `options` ask for anything that it gives. For `Target::Children`, call this on
/// the thread that later launches the command.
pub fn add_source(
    options: &Options,
    mode: Mode,
    stack_roots: &Arc<StackRoots>,
    sources: &mut Vec<Box<dyn Source>>,
    summary: &mut Summary,
) -> Result<(), Error> {
    match mode {
        Mode::Waits if options.sampling.is_none() || !options.thread_states => {}
        Mode::Waits => {
            sources.push(Box::new(beside_perf::BesidePerf::start(options, stack_roots)?))
        }
        Mode::Polling => {
            sources.push(Box::new(polling::Polling::start(options, stack_roots)?));
            summary.is_polled = true;
        }
    }
    Ok(())
}
