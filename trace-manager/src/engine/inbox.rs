//! How other threads reach the engine.

use super::connection::{ConnectionId, Outgoing, Peer};
use super::consumers::Asker;
use super::provider::{Connection, Hello};
use crate::foreign::Foreign;
use crate::os::SharedWord;
use crate::protocol::Request;
use fxtrace_forwarder::SinkEvent;
use fxtrace_ipc::control::ToManager;
use fxtrace_ipc::futex;
use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use tokio::sync::OwnedSemaphorePermit;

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
    /// The provider's socket has closed, at an exit or an `exec`.
    ProviderClosed(ConnectionId),
    /// The provider's process has ended, or has lived on for long enough that it must have called `exec`.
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
    pub(super) doorbell: Arc<SharedWord>,
}

impl Inbox {
    pub(super) fn new() -> io::Result<(Self, mpsc::Receiver<Input>)> {
        let (inputs, receiver) = mpsc::channel();
        Ok((Self { inputs, doorbell: Arc::new(SharedWord::new("fxtrace-doorbell")?) }, receiver))
    }

    pub fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
        // Pairs with the swap in `Engine::run`.
        self.doorbell.get().store(1, Release);
        futex::wake_all(self.doorbell.get());
    }
}
