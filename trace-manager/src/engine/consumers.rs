//! The connected consumers, and how replies and events reach them without ever blocking.

use super::connection::{ConnectionId, Outgoing, Peer};
use crate::protocol::{Event, Failure, FailureKind, Message, lines};
use serde::Serialize;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

/// A request that awaits its one reply. Dropping the asker sends a failure.
pub(crate) struct Asker {
    id: u64,
    outbox: Option<mpsc::Sender<Outgoing>>,
    permit: Option<OwnedSemaphorePermit>,
    /// Whether the connection is about to carry a trace, before which nothing may stand.
    pub becomes_output: bool,
}

impl Asker {
    pub fn new(id: u64, outbox: mpsc::Sender<Outgoing>, permit: OwnedSemaphorePermit) -> Self {
        Self { id, outbox: Some(outbox), permit: Some(permit), becomes_output: false }
    }

    pub fn reply(self, value: impl Serialize) {
        self.reply_with(value, None);
    }

    pub fn reply_with(mut self, value: impl Serialize, descriptor: Option<OwnedFd>) {
        if self.becomes_output {
            self.outbox = None;
        }
        let ok = serde_json::to_value(value).unwrap_or_default();
        self.send(&Message::Ok { id: self.id, ok, descriptor: descriptor.is_some() }, descriptor);
    }

    pub fn fail(mut self, error: Failure) {
        self.send(&Message::Error { id: self.id, error }, None);
    }

    fn send(&mut self, message: &Message, descriptor: Option<OwnedFd>) {
        if let Some(outbox) = self.outbox.take() {
            let _ = outbox.try_send(Outgoing {
                bytes: lines::encode(message),
                descriptor,
                _permit: self.permit.take(),
            });
        }
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        if self.outbox.is_some() {
            let error = FailureKind::NotFound.because("the recording or provider ended first");
            self.send(&Message::Error { id: self.id, error }, None);
        }
    }
}

struct Consumer {
    peer: Peer,
    outbox: mpsc::Sender<Outgoing>,
    watches: bool,
    missed_events: u64,
}

impl Consumer {
    /// A consumer that does not read misses the frequent events first, and replies never.
    fn tell(&mut self, event: &Event) {
        let reserve = match event {
            _ if event.is_vital() => Outgoing::IN_FLIGHT,
            Event::State { .. } | Event::Triggered { .. } | Event::LostWaiting { .. } => {
                Outgoing::QUEUE / 4
            }
            _ => Outgoing::QUEUE / 2,
        };
        if self.outbox.capacity() <= reserve + 1 {
            self.missed_events += 1;
            return;
        }
        self.report_missed();
        let _ = self.outbox.try_send(Outgoing::new(lines::encode(event), None));
    }

    fn report_missed(&mut self) {
        if self.missed_events > 0 && self.outbox.capacity() > Outgoing::QUEUE / 2 {
            let count = std::mem::take(&mut self.missed_events);
            let _ = self
                .outbox
                .try_send(Outgoing::new(lines::encode(&Event::EventsMissed { count }), None));
        }
    }
}

#[derive(Default)]
pub(super) struct Consumers(BTreeMap<ConnectionId, Consumer>);

impl Consumers {
    pub fn add(&mut self, id: ConnectionId, peer: Peer, outbox: mpsc::Sender<Outgoing>) {
        self.0.insert(id, Consumer { peer, outbox, watches: false, missed_events: 0 });
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.0.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn peer(&self, id: ConnectionId) -> Option<Peer> {
        self.0.get(&id).map(|consumer| consumer.peer)
    }

    pub fn watch(&mut self, id: ConnectionId) {
        self.0.entry(id).and_modify(|consumer| consumer.watches = true);
    }

    pub fn report_missed(&mut self) {
        self.0.values_mut().for_each(Consumer::report_missed);
    }

    /// Tells `owner`, if there is one, and the watchers for which `may_know` holds.
    pub fn tell(
        &mut self,
        owner: Option<ConnectionId>,
        may_know: impl Fn(Peer) -> bool,
        event: &Event,
    ) {
        for (id, consumer) in &mut self.0 {
            if owner == Some(*id) || (consumer.watches && may_know(consumer.peer)) {
                consumer.tell(event);
            }
        }
    }
}
