//! One consumer's connection.

use super::admission::{Rejection, Ticket};
use super::socket::Socket;
use crate::engine::{Asker, ConnectionId, Inbox, Input, Outgoing};
use crate::protocol::lines::{self, Lines};
use crate::protocol::{Envelope, FailureKind, MAX_REQUEST_BYTES, Message, Request, VERSION};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

const HANG_UP_CHECK: Duration = Duration::from_millis(500);

pub(super) async fn serve(
    id: ConnectionId,
    socket: OwnedFd,
    admitted: Result<Ticket, Rejection>,
    inbox: Inbox,
) -> io::Result<()> {
    let socket = Socket::new(socket)?;
    let ticket = match admitted {
        Ok(ticket) => ticket,
        Err((_, error)) => {
            return socket
                .send(Outgoing::new(lines::encode(&Message::Error { id: 0, error }), None))
                .await;
        }
    };
    let (outbox, queue) = mpsc::channel(Outgoing::QUEUE);
    inbox.send(Input::ConsumerJoined { id, peer: ticket.peer, outbox: outbox.clone() });
    let departure = Departure { id, inbox: &inbox };
    let reading = async {
        let _ = read_requests(id, &socket, outbox, &inbox).await;
        drop(departure);
        std::future::pending().await
    };
    // The queue closes once the engine has let go of the consumer and has answered its requests.
    tokio::select! {
        () = socket.send_all(queue) => Ok(()),
        never = reading => never,
    }
}

/// Tells the engine, however the connection ends.
struct Departure<'a> {
    id: ConnectionId,
    inbox: &'a Inbox,
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        self.inbox.send(Input::ConsumerLeft(self.id));
    }
}

async fn read_requests(
    from: ConnectionId,
    socket: &Socket,
    outbox: mpsc::Sender<Outgoing>,
    inbox: &Inbox,
) -> io::Result<()> {
    let in_flight = Arc::new(Semaphore::new(Outgoing::IN_FLIGHT));
    let (mut lines, mut has_greeted) = (Lines::default(), false);
    loop {
        let line = lines.next_line();
        let is_too_long = line.as_ref().map_or(lines.pending_bytes(), Vec::len) > MAX_REQUEST_BYTES;
        if line.is_none() && !is_too_long {
            if socket.receive(|socket| lines.receive(socket)).await? {
                continue;
            } else if lines.pending_bytes() == 0 {
                return Ok(());
            }
        }
        let permit = permits(&in_flight, 1, socket).await?;
        let asker = |id| Asker::new(id, outbox.clone(), permit);
        if is_too_long {
            asker(0).fail(
                FailureKind::Limit
                    .because(format!("a request may have at most {MAX_REQUEST_BYTES} bytes")),
            );
            return Ok(());
        }
        let Some(line) = line else {
            asker(0).fail(FailureKind::BadRequest.because("a request must end with a newline"));
            return Ok(());
        };
        if line.trim_ascii().is_empty() {
            continue;
        }
        let Envelope { id, descriptor, request } = match serde_json::from_slice(&line) {
            Ok(envelope) => envelope,
            Err(error) => {
                let value: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
                drop((value["descriptor"] == true).then(|| lines.take_descriptor()));
                asker(value["id"].as_u64().unwrap_or(0))
                    .fail(FailureKind::BadRequest.because(error));
                continue;
            }
        };
        let mut asker = asker(id);
        has_greeted = match request {
            Request::Hello { version } => version == VERSION,
            _ => has_greeted,
        };
        if !has_greeted {
            asker.fail(FailureKind::Version.because(format!(
                "this manager speaks protocol version {VERSION}, which the first request must state in a hello"
            )));
            return Ok(());
        }
        // With no descriptor of its own, a trace goes down this connection.
        let becomes_output =
            !descriptor && matches!(request, Request::Output { .. } | Request::Snapshot { .. });
        asker.becomes_output = becomes_output;
        let descriptor = if becomes_output {
            Some(socket.duplicate()?.into())
        } else {
            descriptor.then(|| lines.take_descriptor()).flatten()
        };
        if becomes_output {
            // Every earlier reply must be out before the trace begins.
            drop(permits(&in_flight, Outgoing::IN_FLIGHT as u32 - 1, socket).await?);
        }
        inbox.send(Input::Request { from, asker, request, descriptor });
        if becomes_output {
            return Ok(());
        }
    }
}

/// Waits for replies to go out. Nothing reads the socket meanwhile, and a reply may never come, so
/// this has to notice the consumer's death itself.
async fn permits(
    in_flight: &Arc<Semaphore>,
    count: u32,
    socket: &Socket,
) -> io::Result<OwnedSemaphorePermit> {
    loop {
        match timeout(HANG_UP_CHECK, in_flight.clone().acquire_many_owned(count)).await {
            Ok(permits) => return permits.map_err(io::Error::other),
            Err(_) if socket.has_hung_up() => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(_) => {}
        }
    }
}
