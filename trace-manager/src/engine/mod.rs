//! The manager's state: providers, recordings and consumers, owned by one thread.
//!
//! The thread never blocks on a peer. It sleeps on the *doorbell*, a futex that writers ring when they
//! have a backlog, and that the [`crate::server`] and the sinks ring when they send an [`Input`].

mod categories;
mod consumers;
mod lifecycle;
mod listing;
mod membership;
mod outputs;
mod provider;
mod providers;
mod reading;
mod recording;
mod requests;
mod rounds;
mod sources;
mod tids;

pub(crate) use consumers::{Asker, Outgoing, Peer};
pub(crate) use provider::{Connection, Hello};

use crate::foreign::Foreign;
use crate::os::SharedWord;
use crate::protocol::{Ending, Refusal, Request};
use consumers::Consumers;
use fxtrace_format::writer::Provider as TraceProvider;
use fxtrace_forwarder::{Calibration, Checker, SinkEvent};
use fxtrace_ipc::clock::{trace_time_ns, tsc};
use fxtrace_ipc::control::ToManager;
use fxtrace_ipc::futex;
use provider::Provider;
use recording::Recording;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tokio::sync::OwnedSemaphorePermit;

/// How often quiet threads are read during a recording, and so how soon a live consumer sees them.
const TICK: Duration = Duration::from_millis(20);
/// The same while no recording has a provider, as when a program without the SDK is profiled.
const QUIET_TICK: Duration = Duration::from_millis(250);
/// Providers can write to the doorbell, so even an idle manager does not rely on it alone.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// A new manager holds requests for at most this long while the programs that it woke connect.
const GATHERING: Duration = Duration::from_millis(500);
const INPUTS_PER_TURN: usize = 256;

/// Identifies a connection.
pub(crate) type ConnectionId = u64;

/// What happens outside the engine.
pub(crate) enum Input {
    ProviderJoined {
        connection: Connection,
        hello: Hello,
    },
    ProviderRefused {
        peer: Peer,
        reason: String,
    },
    /// The permit keeps one provider from flooding the queue.
    FromProvider {
        from: ConnectionId,
        message: ToManager,
        descriptor: Option<Foreign>,
        _permit: OwnedSemaphorePermit,
    },
    /// Its socket has closed, at an exit or an `exec`.
    ProviderClosed(ConnectionId),
    /// Its process has ended, or has lived on for long enough that it must have called `exec`.
    ProviderGone(ConnectionId),
    ConsumerJoined {
        id: ConnectionId,
        peer: Peer,
        outbox: tokio::sync::mpsc::Sender<Outgoing>,
    },
    Request {
        from: ConnectionId,
        asker: Asker,
        request: Request,
        descriptor: Option<Foreign>,
    },
    ConsumerLeft(ConnectionId),
    Sink {
        recording: u32,
        event: SinkEvent,
    },
    SnapshotWritten {
        recording: u32,
        snapshot: u64,
        event: SinkEvent,
    },
    Shutdown,
}

/// Sends inputs to the engine.
#[derive(Clone)]
pub(crate) struct Inbox {
    inputs: mpsc::Sender<Input>,
    doorbell: Arc<SharedWord>,
}

impl Inbox {
    pub fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
        // Pairs with the swap in `Engine::run`.
        self.doorbell.get().store(1, Release);
        futex::wake_all(self.doorbell.get());
    }
}

/// How an engine behaves.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub is_system: bool,
    /// How many providers are about to connect.
    pub expected_providers: usize,
    /// Leave after this long without consumers.
    pub idle_exit: Option<Duration>,
}

pub(crate) struct Engine {
    settings: Settings,
    inbox: Inbox,
    inputs: mpsc::Receiver<Input>,
    /// Consumers' inputs from before the expected providers connected, in order.
    held_inputs: VecDeque<Input>,
    providers: BTreeMap<ConnectionId, Provider>,
    refusals: VecDeque<Refusal>,
    recordings: BTreeMap<u32, Recording>,
    consumers: Consumers,
    checker: Checker,
    calibration: Calibration,
    next_provider: u32,
    next_recording: u32,
    next_serial: u64,
    started: Instant,
    is_stopping: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> io::Result<(Self, Inbox)> {
        let (sender, inputs) = mpsc::channel();
        let inbox =
            Inbox { inputs: sender, doorbell: Arc::new(SharedWord::new("fxtrace-doorbell")?) };
        let (ticks, ns) = read_clocks();
        let engine = Self {
            settings,
            inbox: inbox.clone(),
            inputs,
            held_inputs: VecDeque::new(),
            providers: BTreeMap::new(),
            refusals: VecDeque::new(),
            recordings: BTreeMap::new(),
            consumers: Consumers::default(),
            checker: Checker::default(),
            calibration: Calibration::new(ticks, ns),
            next_provider: TraceProvider::FIRST_ID,
            next_recording: 1,
            next_serial: 1,
            started: Instant::now(),
            is_stopping: false,
        };
        Ok((engine, inbox))
    }

    /// Runs until shut down, or idle for long enough.
    pub fn run(mut self) {
        let doorbell = self.inbox.doorbell.clone();
        let (mut next_tick, mut last_needed) = (Instant::now(), Instant::now());
        loop {
            // Pairs with the stores of whoever rings.
            doorbell.get().swap(0, Acquire);
            self.calibrate();
            let mut has_more = self.take_inputs();
            let now = Instant::now();
            let is_tick = now >= next_tick;
            if is_tick {
                next_tick = now + TICK;
            }
            has_more |= self.read_providers(is_tick);
            has_more |= self.tend_recordings(is_tick);

            let is_busy = !self.recordings.is_empty() || !self.held_inputs.is_empty();
            if is_busy || !self.consumers.is_empty() {
                last_needed = now;
            }
            let is_unneeded =
                self.settings.idle_exit.is_some_and(|limit| now - last_needed >= limit);
            if is_unneeded || (self.is_stopping && self.recordings.is_empty()) {
                return;
            }
            if !has_more {
                let is_quiet = self.recordings.values().all(|recording| recording.is_quiet(now));
                let limit = match (is_busy, is_quiet && self.held_inputs.is_empty()) {
                    (false, _) => IDLE_TICK,
                    (true, true) => QUIET_TICK,
                    (true, false) => next_tick.saturating_duration_since(Instant::now()),
                };
                futex::wait(doorbell.get(), 0, limit);
            }
        }
    }

    fn calibrate(&mut self) {
        let (ticks, ns) = read_clocks();
        self.calibration.update(ticks, ns);
    }

    fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    /// Returns whether more are waiting.
    fn take_inputs(&mut self) -> bool {
        let inputs: Vec<_> = self.inputs.try_iter().take(INPUTS_PER_TURN).collect();
        let has_more = inputs.len() == INPUTS_PER_TURN;
        for input in inputs {
            match input {
                Input::Request { .. } | Input::ConsumerLeft(_) => self.held_inputs.push_back(input),
                _ => self.handle(input),
            }
        }
        if self.settings.expected_providers == 0 || self.started.elapsed() >= GATHERING {
            while let Some(input) = self.held_inputs.pop_front() {
                self.handle(input);
            }
        }
        has_more
    }

    fn handle(&mut self, input: Input) {
        if matches!(input, Input::ProviderJoined { .. } | Input::ProviderRefused { .. }) {
            self.settings.expected_providers = self.settings.expected_providers.saturating_sub(1);
        }
        match input {
            Input::ProviderJoined { connection, hello } => self.add_provider(connection, hello),
            Input::ProviderRefused { peer, reason } => self.refuse_provider(peer, reason),
            Input::FromProvider { from, message, descriptor, .. } => {
                self.hear_provider(from, message, descriptor)
            }
            Input::ProviderClosed(id) => self.note_closed(id),
            Input::ProviderGone(id) => self.note_gone(id),
            Input::ConsumerJoined { id, peer, outbox } => self.consumers.add(id, peer, outbox),
            Input::Request { from, asker, request, descriptor } => {
                self.answer(from, asker, request, descriptor)
            }
            Input::ConsumerLeft(id) => {
                self.consumers.remove(id);
                self.terminate_where(Ending::OwnerGone, |recording| recording.owner == id);
            }
            Input::Sink { recording, event } => self.hear_sink(recording, event),
            Input::SnapshotWritten { recording, snapshot, event } => {
                self.hear_snapshot(recording, snapshot, event)
            }
            Input::Shutdown => {
                self.is_stopping = true;
                self.terminate_where(Ending::ManagerStopping, |_| true);
            }
        }
    }
}

/// The time-stamp counter and `CLOCK_BOOTTIME` at one moment: the tightest of a few tries.
fn read_clocks() -> (u64, u64) {
    let tries = [(); 3].map(|()| (tsc(), trace_time_ns(), tsc()));
    let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    tightest.map_or((0, 0), |(before, ns, after)| (before.midpoint(after), ns))
}
