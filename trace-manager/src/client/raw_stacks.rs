//! The owner's end of the socket for providers' raw stacks.

use fxtrace_ipc::packet;
use fxtrace_ipc::raw_stack::{MAX_RAW_STACK_BYTES, RawStack};
use std::os::fd::OwnedFd;

/// Providers' raw stacks, as they arrive.
pub struct RawStacks {
    socket: OwnedFd,
    packet: Vec<u8>,
}

impl RawStacks {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { socket, packet: vec![0; MAX_RAW_STACK_BYTES] }
    }

    /// Waits for the next stack. `None` follows the recording's last.
    pub fn receive(&mut self) -> Option<RawStack<'_>> {
        let (length, _) = packet::receive(&self.socket, &mut self.packet).ok()?;
        RawStack::decode(&self.packet[..length])
    }
}
