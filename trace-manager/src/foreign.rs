//! Descriptors that a peer has sent.
//!
//! Closing one can block for as long as its sender likes: a TCP socket may linger, a FUSE file waits
//! for its server, and a Unix socket may hold either. So those that nobody wants are closed on threads
//! of their own, which exist only while there are any.

use fxtrace::__manager::packet;
use socket2::SockRef;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_CLOSERS: usize = 16;

/// A descriptor that is safe to drop on any thread.
pub(crate) struct Foreign(Option<OwnedFd>);

impl Foreign {
    /// Takes it into use.
    pub fn accept(mut self) -> OwnedFd {
        stop_lingering(self.as_fd());
        self.0.take().expect("it is there until now")
    }
}

impl From<OwnedFd> for Foreign {
    fn from(descriptor: OwnedFd) -> Self {
        Self(Some(descriptor))
    }
}

impl AsFd for Foreign {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is there until accepted").as_fd()
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        let is_memfd = |descriptor: &OwnedFd| rustix::fs::fcntl_get_seals(descriptor).is_ok();
        self.0.take().into_iter().filter(|it| !is_memfd(it)).for_each(close_elsewhere);
    }
}

/// Receives into `bytes`, and returns the length and the first descriptor.
pub(crate) fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<Foreign>)> {
    let mut first = None;
    let length =
        packet::receive_each(socket, bytes, |it| _ = first.get_or_insert(Foreign::from(it)))?;
    Ok((length, first))
}

/// Closes a connection, and so the descriptors that were sent on it and not read.
pub(crate) fn close_connection(socket: OwnedFd) {
    let _ = SockRef::from(&socket).shutdown(std::net::Shutdown::Read);
    if crate::procfs::has_unread_descriptors(socket.as_raw_fd()) {
        close_elsewhere(socket);
    }
}

struct Closing {
    queue: Vec<OwnedFd>,
    closers: usize,
}

fn closing() -> MutexGuard<'static, Closing> {
    static CLOSING: Mutex<Closing> = Mutex::new(Closing { queue: Vec::new(), closers: 0 });
    CLOSING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn close_elsewhere(descriptor: OwnedFd) {
    let next = || {
        let mut closing = closing();
        let next = closing.queue.pop();
        closing.closers -= usize::from(next.is_none());
        next
    };
    let close_all = move || std::iter::from_fn(next).for_each(|it| stop_lingering(it.as_fd()));
    let mut closing = closing();
    closing.queue.push(descriptor);
    if closing.closers < MAX_CLOSERS {
        let closer = std::thread::Builder::new().name("fxtrace-closer".into()).spawn(close_all);
        closing.closers += usize::from(closer.is_ok());
    }
}

fn stop_lingering(descriptor: BorrowedFd) {
    let _ = SockRef::from(&descriptor).set_linger(None);
}
