//! Waiting, for a limited time, until providers have confirmed a request.

use super::recording::Recording;
use super::{Asker, ConnectionId};
use crate::protocol::Cause;
use fxtrace_forwarder::Output;
use std::time::{Duration, Instant};

/// A profiler may have a large binary's symbols to read before it can flush.
const FEED_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Party {
    Provider(ConnectionId),
    /// The feed of the owner with this connection.
    Feed(ConnectionId),
}

/// A confirmation to come.
pub(super) struct Awaited {
    pub serial: u64,
    pub party: Party,
    /// How to name it if it is late.
    pub label: String,
}

/// What a round leads up to.
pub(super) enum Purpose {
    Start(Asker),
    Flush(Asker),
    Snapshot { asker: Asker, output: Box<Output>, causes: Vec<Cause> },
    Stop(Vec<Asker>),
}

pub(super) struct Round {
    pub purpose: Purpose,
    awaited: Vec<Awaited>,
    started: Instant,
}

impl Round {
    pub fn new(purpose: Purpose, awaited: Vec<Awaited>) -> Self {
        Self { purpose, awaited, started: Instant::now() }
    }

    pub fn awaits_feed(&self) -> bool {
        self.awaited.iter().any(|awaited| matches!(awaited.party, Party::Feed(_)))
    }

    pub fn is_over(&self, timeout: Duration) -> bool {
        self.awaited.is_empty()
            || self.started.elapsed() >= if self.awaits_feed() { FEED_TIMEOUT } else { timeout }
    }

    /// Those that have not confirmed.
    pub fn late(&self) -> Vec<String> {
        self.awaited.iter().map(|awaited| awaited.label.clone()).collect()
    }
}

impl Recording {
    pub fn confirm(&mut self, party: Party, serial: u64) {
        for round in &mut self.rounds {
            round.awaited.retain(|awaited| (awaited.party, awaited.serial) != (party, serial));
        }
    }

    /// Expects nothing more from a connection that has closed.
    pub fn stop_awaiting(&mut self, connection: ConnectionId) {
        for round in &mut self.rounds {
            round.awaited.retain(|awaited| !matches!(awaited.party, Party::Provider(id) | Party::Feed(id) if id == connection));
        }
    }
}
