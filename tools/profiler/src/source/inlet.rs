//! The source through which other threads add to a profile, as a provider's stacks do.

use super::batch::Batch;
use super::event::{Body, Event};
use super::provider::Wanted;
use super::round::{Purpose, Round, Source, Waker};
use crate::options::Options;
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs::Memory;
use fxtrace_ipc::raw_stack::{self, Message};
use std::sync::{Arc, Condvar, Mutex};

/// The most that an inlet holds between two rounds.
const MAX_BYTES: usize = 8 << 20;
/// Past this, it starts a round.
const WAKE_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Waiting {
    events: Vec<Event>,
    bytes: usize,
    /// Whether the profiler has stopped.
    is_closed: bool,
}

/// Takes providers' raw stacks from any thread. They are unwound, named and written like the profiler's own.
#[derive(Clone)]
pub struct Inlet {
    waiting: Arc<(Mutex<Waiting>, Condvar)>,
    wanted: Wanted,
    waker: Waker,
}

/// The collector's end of an [`Inlet`].
struct InletSource(Inlet);

impl Inlet {
    pub(crate) fn new(options: &Options, waker: Waker) -> Self {
        Self { waiting: Arc::default(), wanted: Wanted::new(options), waker }
    }

    pub(crate) fn source(&self) -> Box<dyn Source> {
        Box::new(InletSource(self.clone()))
    }

    /// Adds what the manager says of a provider. It waits while the pipeline is full, and so leaves it to
    /// the manager to hold the provider back or to count a loss.
    pub fn add(&self, message: &Message) {
        let Some(event) = self.wanted.event(message.provider, message.body) else { return };
        let tid =
            if let raw_stack::Body::Stack(raw) = message.body { raw.tid } else { message.pid };
        let (waiting, has_room) = &*self.waiting;
        let is_full = |it: &mut Waiting| it.bytes > MAX_BYTES && !it.is_closed;
        let mut waiting = has_room.wait_while(waiting.lock().unwrap(), is_full).unwrap();
        if waiting.is_closed {
            return;
        }
        let was_small = waiting.bytes <= WAKE_BYTES;
        waiting.bytes += event.bytes();
        let (time_ns, pid, tid) = (message.time_ns, message.pid as u32, tid as u32);
        waiting.events.push(Event {
            time_ns,
            pid,
            tid,
            cpu: 0,
            body: Body::Provider(event.into()),
        });
        if was_small && waiting.bytes > WAKE_BYTES {
            self.waker.wake();
        }
    }

    /// Adds a value to a process's counter of resident memory.
    pub fn add_memory(&self, pid: u32, memory: Memory) {
        self.add_now(pid, Body::Memory(memory.into()));
    }

    /// Has the trace and the summary say what the profile lacks.
    pub fn add_missing(&self, missing: Missing) {
        self.add_now(0, Body::Missing(missing.into()));
    }

    fn add_now(&self, pid: u32, body: Body) {
        let mut waiting = self.waiting.0.lock().unwrap();
        if !waiting.is_closed && waiting.bytes <= MAX_BYTES {
            waiting.bytes += size_of::<Event>();
            waiting.events.push(Event { time_ns: trace_time_ns(), pid, tid: pid, cpu: 0, body });
        }
    }

    /// Adds events other than stacks, and starts a round.
    pub(crate) fn add_events(&self, events: impl IntoIterator<Item = Event>) {
        self.waiting.0.lock().unwrap().events.extend(events);
        self.waker.wake();
    }
}

impl Source for InletSource {
    fn collect(&mut self, round: &Round, batch: &mut Batch) {
        if batch.is_half_full() && round.purpose == Purpose::Routine {
            return;
        }
        let (waiting, has_room) = &*self.0.waiting;
        let mut waiting = waiting.lock().unwrap();
        waiting.events.drain(..).for_each(|event| batch.push(event));
        waiting.bytes = 0;
        has_room.notify_all();
    }
}

impl Drop for InletSource {
    fn drop(&mut self) {
        let (waiting, has_room) = &*self.0.waiting;
        waiting.lock().unwrap().is_closed = true;
        has_room.notify_all();
    }
}
