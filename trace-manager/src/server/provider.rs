//! One provider's connection, which lasts only from its hello to the reply.

use super::admission::{Rejection, Ticket};
use super::socket::Socket;
use crate::engine::{Arrival, Inbox, Input, Process};
use crate::{os, peer_fd};
use fxtrace_ipc::PROTOCOL_VERSION;
use fxtrace_ipc::hello::{Hello, MAX_HELLO_BYTES, Reply};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use tokio::io::Interest;
use tokio::sync::oneshot;
use tokio::time::timeout;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// What every provider is welcomed with.
#[derive(Clone)]
pub(super) struct Welcome {
    pub inbox: Inbox,
    pub manager_key: u64,
    pub liveness: BorrowedFd<'static>,
    /// The user that every provider counts as, on a manager that serves only one. A root program's
    /// worker that has dropped its privileges is still root's to record.
    pub only_user: Option<u32>,
}

/// `needs_key` is true on the abstract socket, which anybody can reach.
pub(super) async fn serve(
    socket: OwnedFd,
    admitted: Result<Ticket, Rejection>,
    needs_key: bool,
    welcome: Welcome,
) -> io::Result<()> {
    let (socket, inbox) = (Socket::new(socket)?, &welcome.inbox);
    let reply = async |reply: Reply| socket.send_packet(&reply.encode(), &[]).await;
    let refuse = async |peer, reason| {
        if !needs_key {
            inbox.send(Input::ProviderRefused { peer, reason });
        }
        reply(Reply::Refused).await
    };
    let ticket = match admitted {
        Ok(ticket) => ticket,
        Err((Some(peer), failure)) => return refuse(peer, failure.message).await,
        Err((None, _)) => return Ok(()),
    };
    let (mut peer, process) = (ticket.peer, Process::open(ticket.peer.pid));
    peer.uid = welcome.only_user.unwrap_or(peer.uid);

    // A longer packet is cut, and so is junk.
    let mut hello = vec![0; MAX_HELLO_BYTES];
    let received = socket.receive(|socket| peer_fd::receive_packet(socket, &mut hello));
    let (length, descriptors) = match timeout(HELLO_TIMEOUT, received).await? {
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
            let reason = "the manager cannot take its buffer; has it run out of descriptors?";
            return refuse(peer, reason.to_owned()).await;
        }
        received => received?,
    };
    hello.truncate(length);
    match (Hello::version(&hello), Hello::decode(&hello).map(|hello| hello.manager_key)) {
        (_, Some(key)) if key == welcome.manager_key || (key == 0 && !needs_key) => {}
        // It was looking for another manager.
        (_, Some(_)) => return reply(Reply::Refused).await,
        (Some(version), _) if version != PROTOCOL_VERSION => {
            let reason = format!(
                "its SDK speaks protocol version {version}, and the manager version {PROTOCOL_VERSION}; build both from one release of fxtrace"
            );
            return refuse(peer, reason).await;
        }
        _ if hello.is_empty() => return Ok(()),
        _ => return refuse(peer, "its first message was not a hello".to_owned()).await,
    }

    // A forked child does not wait for the replies, so they may fail.
    let words = [inbox.doorbell.memfd.as_fd(), welcome.liveness];
    let _ = socket
        .send_packet(&Reply::Welcome { manager_key: welcome.manager_key }.encode(), &words)
        .await;
    let ((ready, is_ready), (open, forgotten)) = (oneshot::channel(), oneshot::channel());
    let exit = process.pidfd.clone().and_then(|pidfd| os::watch(pidfd, Interest::READABLE).ok());
    inbox.send(Input::ProviderConnected(Box::new(Arrival {
        peer,
        process,
        hello,
        descriptors,
        ready,
        open,
    })));
    let _ = reply(if is_ready.await.is_ok() { Reply::Ready } else { Reply::Refused }).await;
    socket.hang_up();

    let exited = async {
        if let Some(exit) = exit
            && exit.readable().await.is_ok()
        {
            inbox.send(Input::ProcessExited(peer.pid));
        }
        std::future::pending().await
    };
    tokio::select! {
        _ = forgotten => Ok(()),
        never = exited => never,
    }
}
