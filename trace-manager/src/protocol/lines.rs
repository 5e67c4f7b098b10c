//! Lines, and the descriptors sent with them, on a Unix stream socket.

use crate::peer_fd::{self, PeerFd};
use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

const READ_BYTES: usize = 16 << 10;
/// Descriptors that no line has claimed are closed past this number.
const MAX_WAITING_DESCRIPTORS: usize = 4;

#[derive(Default)]
pub(crate) struct Lines {
    bytes: Vec<u8>,
    /// How many of `bytes` are known to hold no newline.
    searched: usize,
    descriptors: VecDeque<PeerFd>,
}

impl Lines {
    /// Receives once. Returns false at the end of the stream.
    pub fn receive(&mut self, socket: impl AsFd) -> io::Result<bool> {
        let mut bytes = [0; READ_BYTES];
        let (length, descriptor) = peer_fd::receive(socket, &mut bytes)?;
        self.bytes.extend_from_slice(&bytes[..length]);
        self.descriptors.extend(descriptor);
        self.descriptors.truncate(MAX_WAITING_DESCRIPTORS);
        Ok(length > 0)
    }

    /// The next whole line.
    pub fn next_line(&mut self) -> Option<Vec<u8>> {
        let searched = std::mem::replace(&mut self.searched, self.bytes.len());
        let end = searched + self.bytes[searched..].iter().position(|byte| *byte == b'\n')?;
        self.searched = 0;
        Some(self.bytes.drain(..=end).collect())
    }

    /// The size of what follows the last whole line taken.
    pub fn pending_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn take_descriptor(&mut self) -> Option<PeerFd> {
        self.descriptors.pop_front()
    }
}

/// `message` as one line.
pub(crate) fn encode(message: &impl serde::Serialize) -> Vec<u8> {
    // The protocol's types hold nothing that JSON cannot.
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
