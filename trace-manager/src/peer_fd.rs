//! Descriptors that a peer has sent.
//!
//! Closing one can block for as long as its sender likes: a TCP socket may linger, a FUSE file waits
//! for its server, and a Unix socket may hold either. So those that nobody wants are closed on threads
//! of their own, which exist only while there are any. Until one is known to be harmless, it is asked
//! only what the kernel answers without its file system.

use fxtrace_ipc::packet;
use fxtrace_ipc::procfs;
use rustix::fs::{AtFlags, StatxFlags, statx};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg,
};
use socket2::SockRef;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_CLOSERS: usize = 16;
/// Linux's `SCM_MAX_FD`.
const RECEIVE_SPACE: usize = rustix::cmsg_space!(ScmRights(253));

/// A descriptor that is safe to drop on any thread.
pub(crate) struct PeerFd(Option<OwnedFd>);

impl PeerFd {
    /// Takes it into use.
    pub fn accept(mut self) -> OwnedFd {
        stop_lingering(self.as_fd());
        self.0.take().expect("it is there until now")
    }

    /// Whether it is a file in a `/proc` that we or process `sender` have mounted.
    pub fn is_in_proc(&self, sender: u32) -> bool {
        // `fstatfs` and `fstat` would wait for a FUSE server, and `fdinfo` for an epoll's lock.
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        statx(self, "", flags, StatxFlags::MNT_ID).is_ok_and(|file| {
            let viewers = [std::process::id(), sender];
            viewers.into_iter().any(|pid| procfs::is_proc_mount(pid, file.stx_mnt_id))
        })
    }
}

impl From<OwnedFd> for PeerFd {
    fn from(descriptor: OwnedFd) -> Self {
        Self(Some(descriptor))
    }
}

impl AsFd for PeerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is there until accepted").as_fd()
    }
}

impl Drop for PeerFd {
    fn drop(&mut self) {
        let is_memfd = |descriptor: &OwnedFd| rustix::fs::fcntl_get_seals(descriptor).is_ok();
        self.0.take().into_iter().filter(|it| !is_memfd(it)).for_each(close_elsewhere);
    }
}

/// Receives into `bytes`, and returns the length and the first descriptor.
pub(crate) fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<PeerFd>)> {
    let mut first = None;
    let length =
        packet::receive_each(socket, bytes, |it| _ = first.get_or_insert(PeerFd::from(it)))?;
    Ok((length, first))
}

/// Like [`receive`], for a provider's packet and all of its descriptors. It fails with `QuotaExceeded`, and leaves the packet
/// unread, if its descriptors do not fit in this process.
pub(crate) fn receive_packet(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> io::Result<(usize, Vec<PeerFd>)> {
    let mut space = [MaybeUninit::uninit(); RECEIVE_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    // The kernel closes what does not fit on this thread. After a peek that close is not the last.
    let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
    let peeked = recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received.map(PeerFd::from));
        }
    }
    if peeked.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::ErrorKind::QuotaExceeded.into());
    }
    net::recv(&socket, &mut [0u8; 0], RecvFlags::empty())?;
    Ok((peeked.bytes, descriptors))
}

/// Closes a connection, and so the descriptors that were sent on it and not read.
pub(crate) fn close_connection(socket: OwnedFd) {
    let _ = SockRef::from(&socket).shutdown(std::net::Shutdown::Read);
    if procfs::may_have_unread_descriptors(socket.as_raw_fd()) {
        drop(PeerFd::from(socket));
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
