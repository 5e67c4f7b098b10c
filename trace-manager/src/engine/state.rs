//! Everything that the engine's thread owns.

use super::connection::ConnectionId;
use super::consumers::Consumers;
use super::inbox::{Inbox, Input};
use super::maps::MapsRequests;
use super::provider::Provider;
use super::recording::Recording;
use crate::protocol::Refusal;
use fxtrace_format::writer::Provider as TraceProvider;
use fxtrace_forwarder::{Calibration, Checker};
use fxtrace_ipc::clock::{trace_time_ns, tsc};
use fxtrace_ipc::instructions::Terms;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// How an engine behaves.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub is_system: bool,
    /// How many providers are about to connect.
    pub expected_providers: usize,
    /// The folders that providers' pages may be in. The first is the manager's own.
    pub folders: Vec<RuntimeDir>,
    /// The manager's key and address.
    pub terms: Terms,
    /// Leave after this long without consumers.
    pub idle_exit: Option<Duration>,
}

pub(crate) struct Engine {
    pub(super) settings: Settings,
    pub(super) inbox: Inbox,
    pub(super) inputs: mpsc::Receiver<Input>,
    /// Consumers' inputs from before the expected providers connected, in order.
    pub(super) held_inputs: VecDeque<Input>,
    pub(super) providers: BTreeMap<ConnectionId, Provider>,
    pub(super) refusals: VecDeque<Refusal>,
    pub(super) recordings: BTreeMap<u32, Recording>,
    pub(super) consumers: Consumers,
    pub(super) maps_requests: MapsRequests,
    pub(super) checker: Checker,
    pub(super) calibration: Calibration,
    pub(super) next_provider: u32,
    pub(super) next_recording: u32,
    next_serial: u64,
    pub(super) started: Instant,
    /// When the folders were last searched for pages.
    pub(super) searched_at: Instant,
    pub(super) is_stopping: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> io::Result<(Self, Inbox)> {
        let (inbox, inputs) = Inbox::new()?;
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
            maps_requests: MapsRequests::default(),
            checker: Checker::default(),
            calibration: Calibration::new(ticks, ns),
            next_provider: TraceProvider::FIRST_ID,
            next_recording: 1,
            next_serial: 1,
            started: Instant::now(),
            searched_at: Instant::now(),
            is_stopping: false,
        };
        Ok((engine, inbox))
    }

    pub(super) fn calibrate(&mut self) {
        let (ticks, ns) = read_clocks();
        self.calibration.update(ticks, ns);
    }

    /// A number that no earlier call gave.
    pub(super) fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    pub(super) fn recordings_where(&self, holds: impl Fn(&Recording) -> bool) -> Vec<u32> {
        self.recordings.values().filter(|it| holds(it)).map(|it| it.id).collect()
    }

    pub(super) fn providers_where(&self, holds: impl Fn(&Provider) -> bool) -> Vec<ConnectionId> {
        self.providers.iter().filter(|(_, provider)| holds(provider)).map(|(id, _)| *id).collect()
    }
}

/// The time-stamp counter and `CLOCK_BOOTTIME` at one moment: the tightest of a few tries.
fn read_clocks() -> (u64, u64) {
    let tries = [(); 3].map(|()| (tsc(), trace_time_ns(), tsc()));
    let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    tightest.map_or((0, 0), |(before, ns, after)| (before.midpoint(after), ns))
}
