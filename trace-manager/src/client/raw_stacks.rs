//! The owner's end of the socket for providers' raw stacks.

use fxtrace_ipc::packet;
use fxtrace_ipc::raw_stack::{MAX_PACKET_BYTES, Message};
use std::os::fd::OwnedFd;

/// Providers' raw stacks, as they arrive.
pub struct RawStacks {
    socket: OwnedFd,
    packet: Vec<u8>,
}

impl RawStacks {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { socket, packet: vec![0; MAX_PACKET_BYTES] }
    }

    /// Waits for the next messages. `None` follows the recording's last, or comes early to an owner
    /// that has fallen too far behind.
    pub fn receive(&mut self) -> Option<impl Iterator<Item = Message<'_>>> {
        let (length, _) = packet::receive(&self.socket, &mut self.packet).ok()?;
        (length > 0).then(|| Message::decode_all(&self.packet[..length]))
    }
}
