//! Requests that wait, for a limited time, until providers and feeds have confirmed them.

use crate::engine::connection::ConnectionId;
use crate::engine::consumers::Asker;
use crate::protocol::Cause;
use fxtrace_forwarder::Output;
use std::time::{Duration, Instant};

/// A profiler may have a large binary's symbols to read before it can flush.
const FEED_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a slow provider may hold back the flush of the feeds.
const HEAD_START: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Party {
    Provider(ConnectionId),
    /// The feeds of the owner with this connection.
    Feed(ConnectionId),
}

/// A confirmation to come.
pub(crate) struct Awaited {
    pub serial: u64,
    pub party: Party,
    /// How to name the party if it is late.
    pub label: String,
}

/// What to do once the confirmations are in.
pub(crate) enum Action {
    Start(Asker),
    Flush(Asker),
    Snapshot { asker: Asker, output: Box<Output>, causes: Vec<Cause> },
    Stop(Vec<Asker>),
}

struct Request {
    action: Action,
    awaited: Vec<Awaited>,
    started: Instant,
    /// Whether the feeds have yet to be asked.
    is_before_feeds: bool,
}

impl Request {
    fn awaits_feed(&self) -> bool {
        self.awaited.iter().any(|awaited| matches!(awaited.party, Party::Feed(_)))
    }
}

#[derive(Default)]
pub(crate) struct PendingRequests(Vec<Request>);

impl PendingRequests {
    pub fn add(&mut self, action: Action, awaited: Vec<Awaited>) {
        self.0.push(Request { action, awaited, started: Instant::now(), is_before_feeds: false });
    }

    pub fn add_before_feeds(&mut self, action: Action, awaited: Vec<Awaited>) {
        self.0.push(Request { action, awaited, started: Instant::now(), is_before_feeds: true });
    }

    /// The position of a request whose feeds are to be asked now.
    pub fn due_for_feeds(&self) -> Option<usize> {
        self.0.iter().position(|it| {
            it.is_before_feeds && (it.awaited.is_empty() || it.started.elapsed() >= HEAD_START)
        })
    }

    pub fn await_feed(&mut self, position: usize, feed: Option<Awaited>) {
        if let Some(request) = self.0.get_mut(position) {
            request.is_before_feeds = false;
            request.awaited.extend(feed);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn awaits_feed(&self) -> bool {
        self.0.iter().any(Request::awaits_feed)
    }

    pub fn snapshots(&self) -> usize {
        self.0.iter().filter(|it| matches!(it.action, Action::Snapshot { .. })).count()
    }

    /// Those who wait for the stop that is under way, if there is one.
    pub fn stop_askers(&mut self) -> Option<&mut Vec<Asker>> {
        self.0.iter_mut().find_map(|request| match &mut request.action {
            Action::Stop(askers) => Some(askers),
            _ => None,
        })
    }

    pub fn confirm(&mut self, party: Party, serial: u64) {
        self.forget(|awaited| (awaited.party, awaited.serial) == (party, serial));
    }

    /// Expects nothing more from a connection that has closed.
    pub fn stop_awaiting(&mut self, connection: ConnectionId) {
        self.forget(
            |it| matches!(it.party, Party::Provider(id) | Party::Feed(id) if id == connection),
        );
    }

    /// Takes a request that is confirmed or overdue, with the names of those that are late. With no
    /// `timeout`, any request is overdue.
    pub fn take_ready(&mut self, timeout: Option<Duration>) -> Option<(Action, Vec<String>)> {
        let is_ready = |request: &mut Request| {
            let needs_feed = request.is_before_feeds || request.awaits_feed();
            let timeout = timeout.map(|it| if needs_feed { FEED_TIMEOUT } else { it });
            request.awaited.is_empty() || timeout.is_none_or(|it| request.started.elapsed() >= it)
        };
        let request = self.0.extract_if(.., is_ready).next()?;
        Some((request.action, request.awaited.into_iter().map(|it| it.label).collect()))
    }

    fn forget(&mut self, is_done: impl Fn(&Awaited) -> bool) {
        self.0.iter_mut().for_each(|request| request.awaited.retain(|it| !is_done(it)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awaiting(parties: &[Party]) -> PendingRequests {
        let awaited =
            |party: &Party| Awaited { serial: 7, party: *party, label: format!("{party:?}") };
        let mut pending = PendingRequests::default();
        pending.add(Action::Stop(Vec::new()), parties.iter().map(awaited).collect());
        pending
    }

    fn late(pending: &mut PendingRequests, timeout: Option<Duration>) -> Option<Vec<String>> {
        pending.take_ready(timeout).map(|(_, late)| late)
    }

    #[test]
    fn a_request_is_ready_once_each_party_has_confirmed_or_left() {
        let mut pending = awaiting(&[Party::Provider(1), Party::Provider(2)]);
        pending.confirm(Party::Provider(1), 6);
        pending.stop_awaiting(2);
        assert_eq!(late(&mut pending, Some(Duration::MAX)), None);
        pending.confirm(Party::Provider(1), 7);
        assert_eq!(late(&mut pending, Some(Duration::MAX)), Some(Vec::new()));
        assert!(pending.is_empty());
    }

    #[test]
    fn a_feed_has_longer_than_a_provider() {
        let mut pending = awaiting(&[Party::Provider(1), Party::Feed(2)]);
        assert_eq!(late(&mut pending, Some(Duration::ZERO)), None);
        pending.confirm(Party::Feed(2), 7);
        assert_eq!(late(&mut pending, Some(Duration::ZERO)).unwrap(), ["Provider(1)"]);
        assert_eq!(late(&mut awaiting(&[Party::Feed(2)]), None).unwrap(), ["Feed(2)"]);
    }
}
