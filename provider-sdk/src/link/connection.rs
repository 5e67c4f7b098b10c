//! A provider's brief connection to a manager.

use crate::backend::Backend;
use fxtrace_ipc::hello::Reply;
use fxtrace_ipc::instructions::Terms;
use fxtrace_ipc::packet;
use fxtrace_ipc::runtime_dir::{self, RuntimeDir};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// Why there is no connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The manager has gone, is out of reach, or has refused.
    Lasting,
    /// The process or the manager has run out of something.
    Passing,
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        let passing = [
            Errno::AGAIN,
            Errno::MFILE,
            Errno::NFILE,
            Errno::NOBUFS,
            Errno::NOMEM,
            Errno::TOOMANYREFS,
        ];
        if passing.contains(&error) { Self::Passing } else { Self::Lasting }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).map_or(Self::Lasting, Self::from)
    }
}

/// Connects to the manager in `folder`.
pub(super) fn to_folder(folder: &RuntimeDir) -> Result<OwnedFd, Failure> {
    folder.check().map_err(|_| Failure::Lasting)?;
    connect(&SocketAddrUnix::new(folder.provider_socket())?)
}

/// Connects to the manager that wrote `terms`. Its abstract socket is out of reach from another network
/// namespace, and its folder from another root directory or user.
pub(super) fn to_author(terms: Terms, folders: &[RuntimeDir]) -> Result<OwnedFd, Failure> {
    let first = connect(&runtime_dir::abstract_socket(terms.address)?);
    folders.iter().fold(first, |outcome, folder| match outcome {
        Err(Failure::Lasting) => to_folder(folder),
        outcome => outcome,
    })
}

fn connect(address: &SocketAddrUnix) -> Result<OwnedFd, Failure> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    net::connect(&socket, address)?;
    runtime_dir::is_trusted(packet::peer(&socket)?.uid).then_some(socket).ok_or(Failure::Lasting)
}

/// How far into the manager's replies a provider waits, and for how long at most.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    No,
    ForWelcome(Duration),
    ForReady(Duration),
}

/// Reads the replies to a hello. Gives the manager's key, if the welcome came in time.
pub(super) fn read_replies(
    socket: &OwnedFd,
    backend: &Backend,
    wait: Wait,
) -> Result<Option<u64>, Failure> {
    let (Wait::ForWelcome(limit) | Wait::ForReady(limit)) = wait else { return Ok(None) };
    let (started, mut key) = (Instant::now(), None);
    while let Some(left) = limit.checked_sub(started.elapsed()) {
        if poll(&mut [PollFd::new(socket, PollFlags::IN)], left.try_into().ok().as_ref()) != Ok(1) {
            continue;
        }
        let (mut bytes, mut words) = ([0; Reply::MAX_BYTES], arrayvec::ArrayVec::<_, 2>::new());
        let length = packet::receive_each(socket, &mut bytes, |word| _ = words.try_push(word))?;
        match (Reply::decode(&bytes[..length]), &words[..]) {
            (Some(Reply::Welcome { manager_key }), words) => {
                key = Some(manager_key);
                // Without these words a provider still works: the manager also reads on a timer.
                if let [doorbell, liveness] = words {
                    let _ = backend.map_manager_words(doorbell.as_fd(), liveness.as_fd());
                }
                if matches!(wait, Wait::ForWelcome(_)) {
                    break;
                }
            }
            (Some(Reply::Ready), _) => break,
            (Some(Reply::Refused) | None, _) => return Err(Failure::Lasting),
        }
    }
    Ok(key)
}
