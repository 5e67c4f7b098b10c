//! A mock provider's connection.

use crate::mock::MockBuffer;
use crate::scene::{Manager, PATIENCE};
use fxtrace_ipc::control::{Clock, MAX_MESSAGE_BYTES, PROTOCOL_VERSION, ToManager, ToProvider};
use fxtrace_ipc::packet;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

pub struct Link(pub Socket);

impl Link {
    pub fn connect(manager: &Manager) -> Self {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect(&SockAddr::unix(manager.folder.provider_socket()).unwrap()).unwrap();
        Self(socket)
    }

    /// Connects, and returns once the manager records `buffer`.
    pub fn join(manager: &Manager, buffer: &MockBuffer, claimed_pid: u32) -> Self {
        let link = Self::connect(manager);
        link.send(&hello(claimed_pid), Some(buffer.memfd.as_fd()));
        while link.receive().unwrap() != ToProvider::Ready {}
        link
    }

    /// The manager may have hung up.
    pub fn send(&self, bytes: &[u8], descriptor: Option<BorrowedFd>) {
        let _ = packet::send(&self.0, bytes, descriptor);
    }

    /// Sends a harmless message that carries them.
    pub fn send_strays(&self, descriptors: &[BorrowedFd]) {
        let confirm = ToManager::Confirm { serial: 0, failed: true }.encode();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(253))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let _ = sendmsg(&self.0, &[IoSlice::new(&confirm)], &mut control, SendFlags::NOSIGNAL);
    }

    /// `None` once the manager has hung up.
    pub fn receive(&self) -> Option<ToProvider> {
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        match packet::receive(&self.0, &mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => self.receive(),
            received => ToProvider::decode(&bytes[..received.expect("the manager is stalled").0]),
        }
    }
}

pub fn hello(pid: u32) -> Vec<u8> {
    let (version, name, tokens) = (PROTOCOL_VERSION, "mock".to_owned(), String::new());
    ToManager::Hello { version, pid, clock: Clock::Boottime, buffer_bytes: 0, name, tokens }
        .encode()
}

pub fn own_pid() -> u32 {
    std::process::id()
}
