//! Hands a consumer a provider's `/proc/PID/maps`, which the provider sends when it connects.

use super::connection::Peer;
use super::consumers::Asker;
use super::provider::{Presence, Provider};
use crate::protocol::FailureKind::{Denied, Limit, NotFound};
use std::time::{Duration, Instant};

/// A provider without the SDK's thread connects only at its first event in a recording.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 4096;

struct Waiting {
    asker: Asker,
    peer: Peer,
    pid: u64,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct MapsRequests(Vec<Waiting>);

impl MapsRequests {
    pub fn add(&mut self, asker: Asker, peer: Peer, pid: u64) {
        if self.0.len() == MAX_WAITING {
            return asker.fail(Limit.because("too many requests for maps are waiting"));
        }
        self.0.push(Waiting { asker, peer, pid, deadline: Instant::now() + CONNECT_PATIENCE });
    }

    /// Answers each request whose provider has connected, is gone or has taken too long.
    pub fn answer<'a>(&mut self, providers: impl Iterator<Item = &'a Provider> + Clone) {
        for waiting in std::mem::take(&mut self.0) {
            let Waiting { peer, pid, deadline, .. } = waiting;
            let provider = providers.clone().find(|it| {
                it.identity().pid == pid
                    && it.presence == Presence::Running
                    && peer.may_trace(it.peer.uid)
            });
            let Some(provider) = provider else {
                waiting.asker.fail(NotFound.because(format!("pid {pid} is not a provider")));
                continue;
            };
            match provider.maps() {
                Some(maps) => waiting.asker.reply_with((), Some(maps)),
                None if provider.connection.is_none() && Instant::now() < deadline => {
                    self.0.push(waiting)
                }
                None => waiting.asker.fail(
                    Denied.because("the provider has not connected, or cannot open its maps"),
                ),
            }
        }
    }
}
