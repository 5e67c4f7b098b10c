//! What the connections of providers and consumers have in common.

use std::os::fd::OwnedFd;
use tokio::sync::OwnedSemaphorePermit;

/// Identifies a connection.
pub(crate) type ConnectionId = u64;

/// Who is at the other end of a connection, as the kernel says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    /// 0 if the process is outside the manager's pid namespace.
    pub pid: u32,
    pub uid: u32,
    /// Whether the peer may trace every user's programs.
    pub sees_all: bool,
}

impl Peer {
    pub fn may_trace(self, uid: u32) -> bool {
        self.sees_all || self.uid == uid
    }

    pub fn may_control(self, owner: Self) -> bool {
        self.uid == 0 || self.uid == owner.uid
    }
}

/// A line or packet to send. A reply holds its request's permit until it has been sent.
pub(crate) struct Outgoing {
    pub bytes: Vec<u8>,
    pub descriptor: Option<OwnedFd>,
    pub _permit: Option<OwnedSemaphorePermit>,
}

impl Outgoing {
    /// How many fit in a connection's queue.
    pub const QUEUE: usize = 1024;
    /// How many of a consumer's requests may await their replies.
    pub const IN_FLIGHT: usize = 32;

    pub fn new(bytes: Vec<u8>, descriptor: Option<OwnedFd>) -> Self {
        Self { bytes, descriptor, _permit: None }
    }
}
