//! A mock provider's connection and page.

use crate::mock::MockBuffer;
use crate::scene::{Manager, PATIENCE};
use fxtrace_ipc::hello::{Hello, Reply};
use fxtrace_ipc::page::{self, PAGE_BYTES, PageFile};
use fxtrace_ipc::{memfd, packet};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{Domain, SockAddr, Socket, Type};
use std::fs::File;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

/// The mock counts as running for as long as this lives.
pub struct Link {
    socket: Socket,
    pub page: PageFile,
}

impl Link {
    pub fn connect(manager: &Manager) -> Self {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect(&SockAddr::unix(manager.folder.provider_socket()).unwrap()).unwrap();
        Self {
            socket,
            page: filled_page(memfd::create_sealed("mock", PAGE_BYTES).unwrap().into(), &[]),
        }
    }

    /// Connects, and returns once the manager records `buffer`.
    pub fn join(manager: &Manager, buffer: &MockBuffer, claimed_pid: u32) -> Self {
        let link = Self::connect(manager);
        link.greet(claimed_pid, &[buffer.memfd.as_fd()]);
        assert!(link.is_accepted());
        link
    }

    /// Sends a hello with the page, and then `descriptors`.
    pub fn greet(&self, claimed_pid: u32, descriptors: &[BorrowedFd]) {
        let hello = Hello { has_buffer: !descriptors.is_empty(), ..hello(claimed_pid) };
        self.send(&encoded(hello), &[&[self.page.file().as_fd()], descriptors].concat());
    }

    /// The manager may have hung up.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(253))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let _ = sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    }

    /// Reads the replies until the manager hangs up.
    pub fn is_accepted(&self) -> bool {
        std::iter::from_fn(|| self.receive()).last() == Some(Reply::Ready)
    }

    fn receive(&self) -> Option<Reply> {
        let mut bytes = [0; Reply::MAX_BYTES];
        match packet::receive(&self.socket, &mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => self.receive(),
            received => Reply::decode(&bytes[..received.expect("the manager is stalled").0]),
        }
    }
}

/// A locked page that holds `hello`.
pub fn filled_page(file: File, hello: &[u8]) -> PageFile {
    assert!(page::try_lock(&file));
    // No process has more seccomp filters than this.
    let page = PageFile::fill(file, u32::MAX, hello, &[]).unwrap();
    page.publish().unwrap();
    page
}

pub fn hello(pid: u32) -> Hello<'static> {
    Hello { pid, name: "mock", ..Hello::EMPTY }
}

pub fn encoded(hello: Hello) -> Vec<u8> {
    let mut packet = Default::default();
    hello.encode(&mut packet);
    packet.to_vec()
}

pub fn own_pid() -> u32 {
    std::process::id()
}
