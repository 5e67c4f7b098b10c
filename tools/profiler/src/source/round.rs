//! How the collector and a source work together.
//!
//! In each *round* the collector asks every source, in a fixed order, for what happened before the
//! round began. Whatever caused such an event, on any CPU, happened before that moment too, so a batch
//! in time order needs nothing from a later batch. An event that comes in a later round than its time
//! is applied when it comes.

use super::batch::Batch;
use crate::error::Error;
use rustix::event::{EventfdFlags, eventfd};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Something that reports raw stacks, or what happens to threads.
///
/// All sources share the collector's thread, so a source that waits for long makes perf's rings
/// overflow. While there are rings, that thread can change from one round to the next.
pub trait Source: Send {
    /// Adds what has happened since the last round. [`Batch::this_round`] has what the earlier
    /// sources have just added.
    fn collect(&mut self, round: &Round, batch: &mut Batch);

    /// The time by which the source wants the next round. Rounds also come for other reasons.
    fn next_round_ns(&self, _now_ns: u64) -> u64 {
        u64::MAX
    }

    /// Descriptors that start a round by becoming readable.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Called once, before the last round begins.
    fn stop(&mut self) {}
}

pub struct Round {
    pub began_ns: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Routine,
    /// A file is about to be completed, so sources report what is still going on, such as a wait.
    Flush,
    /// The same, and no round follows.
    Last,
}

/// Starts a round from another thread.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn new() -> Result<Self, Error> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(Arc::new(counter.map_err(Error::system("make an eventfd"))?)))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
