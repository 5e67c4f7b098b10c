//! One provider's connection.

use super::admission::{Rejection, Ticket};
use super::socket::Socket;
use crate::engine::{Connection, ConnectionId, Hello, Inbox, Input, Outgoing};
use crate::foreign::{self, Account, Foreign};
use crate::os;
use fxtrace_ipc::control::{PROTOCOL_VERSION, ToManager, ToProvider};
use fxtrace_ipc::procfs;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// A process that still has a program this long after its socket closed has called `exec`.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// More than any honest provider's message. A longer one is cut, and so is junk.
const MAX_PACKET_BYTES: usize = 8192;
const UNHANDLED_MESSAGES: usize = 8;

pub(super) async fn serve(
    id: ConnectionId,
    socket: OwnedFd,
    admitted: Result<Ticket, Rejection>,
    inbox: Inbox,
) -> io::Result<()> {
    let socket = Socket::new(socket)?;
    let refuse = async |peer, reason| {
        inbox.send(Input::ProviderRefused { peer, reason });
        socket.send(Outgoing::new(ToProvider::Refused.encode(), None)).await
    };
    let ticket = match admitted {
        Ok(ticket) => ticket,
        Err((Some(peer), failure)) => return refuse(peer, failure.message).await,
        Err((None, _)) => return Ok(()),
    };
    let peer = ticket.peer;
    let pid = Pid::from_raw(peer.pid.cast_signed());
    let pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::NONBLOCK).ok()).map(Arc::new);

    let account = Account::default();
    let (packet, memfd) = match timeout(HELLO_TIMEOUT, receive(&socket, &account)).await? {
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
            let reason = "the manager cannot take its buffer; has it run out of descriptors?";
            return refuse(peer, reason.to_owned()).await;
        }
        received => received?,
    };
    let hello = match (ToManager::hello_version(&packet), ToManager::decode(&packet)) {
        (
            Some(PROTOCOL_VERSION),
            Some(ToManager::Hello { pid, clock, buffer_bytes, name, tokens, .. }),
        ) => Hello { own_pid: pid, clock, buffer_bytes, name, tokens, memfd },
        (Some(version), _) if version != PROTOCOL_VERSION => {
            let reason = format!(
                "its SDK speaks protocol version {version}, and the manager version {PROTOCOL_VERSION}; build both from one release of fxtrace"
            );
            return refuse(peer, reason).await;
        }
        _ if packet.is_empty() => return Ok(()),
        _ => return refuse(peer, "its first message was not a hello".to_owned()).await,
    };

    let (outbox, queue) = mpsc::channel(Outgoing::QUEUE);
    inbox.send(Input::ProviderJoined {
        connection: Connection { id, peer, outbox, pidfd: pidfd.clone() },
        hello,
    });
    tokio::select! {
        () = socket.send_all(queue) => {}
        _ = relay(id, &socket, &account, &inbox) => {}
    }
    socket.hang_up();
    inbox.send(Input::ProviderClosed(id));
    if let Some(pidfd) =
        pidfd.and_then(|pidfd| os::watch(pidfd.try_clone().ok()?, Interest::READABLE).ok())
    {
        // A large process can take long to give back its memory.
        while timeout(EXIT_GRACE, pidfd.readable()).await.is_err() && !procfs::has_program(peer.pid)
        {
        }
    }
    inbox.send(Input::ProviderGone(id));
    Ok(())
}

async fn receive(socket: &Socket, account: &Account) -> io::Result<(Vec<u8>, Option<Foreign>)> {
    let receive = |socket: &OwnedFd| {
        let mut bytes = [0; MAX_PACKET_BYTES];
        foreign::receive_packet(socket, &mut bytes, account)
            .map(|(length, descriptor)| (bytes[..length].to_vec(), descriptor))
    };
    socket.receive(receive).await
}

/// Passes messages to the engine until the provider closes, or sends junk or too many descriptors.
async fn relay(
    from: ConnectionId,
    socket: &Socket,
    account: &Account,
    inbox: &Inbox,
) -> Option<()> {
    let unhandled = Arc::new(Semaphore::new(UNHANDLED_MESSAGES));
    loop {
        let _permit = unhandled.clone().acquire_owned().await.ok()?;
        let (packet, descriptor) = receive(socket, account).await.ok()?;
        inbox.send(Input::FromProvider {
            from,
            message: ToManager::decode(&packet)?,
            descriptor,
            _permit,
        });
    }
}
