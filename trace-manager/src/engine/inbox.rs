//! How other threads reach the engine.

use super::connection::{ConnectionId, Outgoing, Peer};
use super::consumers::Asker;
use super::provider::Process;
use crate::os::SharedWord;
use crate::peer_fd::PeerFd;
use crate::protocol::Request;
use fxtrace_forwarder::SinkEvent;
use fxtrace_ipc::futex;
use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use tokio::sync::oneshot;

/// A provider's hello, as the server hands it over.
pub(crate) struct Arrival {
    pub peer: Peer,
    pub process: Process,
    /// The encoded hello.
    pub hello: Vec<u8>,
    pub descriptors: Vec<PeerFd>,
    /// Answered once the provider has its instructions, or dropped if it is refused.
    pub ready: oneshot::Sender<()>,
    /// Dropped when the engine forgets the provider.
    pub open: oneshot::Sender<()>,
}

/// What happens outside the engine.
pub(crate) enum Input {
    ProviderConnected(Box<Arrival>),
    ProviderRefused {
        peer: Peer,
        reason: String,
    },
    /// The process with this pid, which had connected as a provider, has ended.
    ProcessExited(u32),
    ConsumerJoined {
        id: ConnectionId,
        peer: Peer,
        outbox: tokio::sync::mpsc::Sender<Outgoing>,
    },
    Request {
        from: ConnectionId,
        asker: Asker,
        request: Request,
        descriptor: Option<PeerFd>,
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
    pub doorbell: Arc<SharedWord>,
}

impl Inbox {
    pub(super) fn new() -> io::Result<(Self, mpsc::Receiver<Input>)> {
        let (inputs, receiver) = mpsc::channel();
        Ok((Self { inputs, doorbell: Arc::new(SharedWord::new("fxtrace-doorbell")?) }, receiver))
    }

    pub fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
        // Pairs with the swap in `Engine::run`. A plain store would cut off what a provider has released.
        self.doorbell.get().swap(1, Release);
        futex::wake_all(self.doorbell.get());
    }
}
