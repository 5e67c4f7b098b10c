//! The source through which other threads add to a profile, as a provider's stacks do.

use super::batch::Batch;
use super::event::Event;
use super::round::{Round, Source, Waker};
use super::stacks::RawSample;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::Kind;
use fxtrace_symbols::RawStack;
use std::sync::{Arc, Mutex};

/// The most that an inlet holds between two rounds.
const MAX_BYTES: usize = 16 << 20;
/// Past this, it starts a round.
const WAKE_BYTES: usize = 1 << 20;

/// Takes raw stacks from any thread. They are unwound, named and written like the profiler's own.
#[derive(Clone)]
pub struct Inlet {
    waiting: Arc<Mutex<Batch>>,
    waker: Waker,
}

impl Inlet {
    pub(crate) fn new(waker: Waker) -> Self {
        let mut batch = Batch::default();
        batch.begin_round(MAX_BYTES, 0);
        Self { waiting: Arc::new(Mutex::new(batch)), waker }
    }

    /// Adds a copy of a stack that `thread` had at `time_ns`. This never waits for the pipeline: a stack
    /// that finds no room is counted as lost.
    pub fn add_stack(&self, time_ns: u64, thread: Thread, kind: Kind, weight: u64, user: RawStack) {
        let sample = RawSample { kind, weight, user, ..RawSample::default() };
        let mut waiting = self.waiting.lock().unwrap();
        waiting.push_stack(time_ns, (thread.pid as u32, thread.tid as u32), 0, &sample);
        if waiting.bytes() > WAKE_BYTES {
            self.waker.wake();
        }
    }

    /// Adds events other than stacks, and starts a round.
    pub(crate) fn add_events(&self, events: impl IntoIterator<Item = Event>) {
        let mut waiting = self.waiting.lock().unwrap();
        events.into_iter().for_each(|event| waiting.push(event));
        self.waker.wake();
    }
}

impl Source for Inlet {
    fn collect(&mut self, _: &Round, batch: &mut Batch) {
        batch.append(&mut self.waiting.lock().unwrap());
    }
}
