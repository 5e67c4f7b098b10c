//! A connected socket on tokio, with descriptors.

use crate::engine::Outgoing;
use fxtrace_ipc::packet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::mpsc;

pub(super) struct Socket(Option<AsyncFd<OwnedFd>>);

impl Socket {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        crate::os::watch(socket, Interest::READABLE | Interest::WRITABLE).map(|it| Self(Some(it)))
    }

    fn inner(&self) -> &AsyncFd<OwnedFd> {
        self.0.as_ref().expect("it is there until dropped")
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.inner().get_ref().try_clone()
    }

    /// Tells the peer at once, whereas the close may have to wait behind descriptors that it sent.
    pub fn hang_up(self) {
        let _ = rustix::net::shutdown(self.inner(), rustix::net::Shutdown::Both);
    }

    pub fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self.inner(), PollFlags::empty())], Some(&Timespec::default()))
            == Ok(1)
    }

    /// Runs `receive` once there is something to receive.
    pub async fn receive<T>(
        &self,
        receive: impl FnMut(&OwnedFd) -> io::Result<T>,
    ) -> io::Result<T> {
        self.inner().async_io(Interest::READABLE, receive).await
    }

    pub async fn send(&self, mut message: Outgoing) -> io::Result<()> {
        let mut rest = message.bytes.as_slice();
        while !rest.is_empty() {
            let descriptor = message.descriptor.take();
            let send =
                |socket: &OwnedFd| packet::send(socket, rest, descriptor.as_ref().map(AsFd::as_fd));
            rest = &rest[self.inner().async_io(Interest::WRITABLE, send).await?..];
        }
        Ok(())
    }

    pub async fn send_packet(
        &self,
        bytes: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let send = |socket: &OwnedFd| packet::send_with(socket, bytes, descriptors);
        self.inner().async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// Sends until the queue closes or the peer does.
    pub async fn send_all(&self, mut queue: mpsc::Receiver<Outgoing>) {
        while let Some(message) = queue.recv().await {
            if self.send(message).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .map(AsyncFd::into_inner)
            .for_each(crate::peer_fd::close_connection);
    }
}
