//! Unix socket messages that may carry descriptors.

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));
/// Linux's `SCM_MAX_FD`. Whatever does not fit, the kernel closes on the receiving thread.
const RECEIVE_SPACE: usize = rustix::cmsg_space!(ScmRights(253));

/// Sends `bytes` and returns how many went. A closed peer is an error, not a signal.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptor: Option<BorrowedFd>) -> io::Result<usize> {
    send_with(socket, bytes, descriptor.as_slice())
}

/// The same, with up to three descriptors.
pub fn send_with(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let send = || net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send)?)
}

/// Receives into `bytes`, and returns the length and the first descriptor. Any others are closed.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut first = None;
    let length = receive_each(socket, bytes, |descriptor| _ = first.get_or_insert(descriptor))?;
    Ok((length, first))
}

/// Receives into `bytes`, hands `each` every descriptor, and returns the length.
pub fn receive_each(
    socket: impl AsFd,
    bytes: &mut [u8],
    mut each: impl FnMut(OwnedFd),
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); RECEIVE_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            descriptors.for_each(&mut each);
        }
    }
    Ok(received.bytes)
}

/// Who connected, or listened, at the other end. The pid is 0 if it is outside our pid namespace,
/// which rustix cannot represent.
#[allow(unsafe_code)]
pub fn peer(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (number, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to the structure.
    match unsafe {
        libc::getsockopt(
            number,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}
