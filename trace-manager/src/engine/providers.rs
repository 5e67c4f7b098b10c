//! Providers coming, speaking and going.

use super::connection::{ConnectionId, Outgoing, Peer};
use super::provider::{Connection, Departure, Hello, Presence, Provider};
use super::state::Engine;
use crate::foreign::Foreign;
use crate::protocol::{Cause, Event, Refusal, Trigger};
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::control::{MAX_NAME_BYTES, ToManager, ToProvider};

const MAX_REFUSALS: usize = 256;
const MAX_SOURCES: usize = 256;

impl Engine {
    pub(super) fn add_provider(&mut self, connection: Connection, hello: Hello) {
        let mut provider = match Provider::new(self.next_provider, &connection, hello) {
            Ok(provider) => provider,
            Err(error) => {
                let _ =
                    connection.outbox.try_send(Outgoing::new(ToProvider::Refused.encode(), None));
                return self.refuse_provider(
                    connection.peer,
                    format!("its buffer cannot be used: {error}"),
                );
            }
        };
        self.next_provider += 1;
        // After an `exec` the earlier program's events, and its name, must come first.
        let is_predecessor =
            |it: &Provider| it.peer.pid == connection.peer.pid && it.presence == Presence::Closing;
        for predecessor in self.providers_where(is_predecessor) {
            self.note_gone(predecessor);
            self.remove_provider(predecessor);
        }

        provider.send_with(&ToProvider::Welcome, self.inbox.doorbell.memfd.try_clone().ok());
        let (pid, name) = (provider.identity().pid, provider.identity().name.clone());
        self.refusals.retain(|refusal| refusal.pid != pid);
        self.providers.insert(connection.id, provider);
        // Whatever an earlier manager left unread belongs to no recording of ours.
        self.read_fully(connection.id);
        for recording in self.recordings_where(|recording| recording.status.is_live()) {
            self.admit(recording, connection.id);
        }
        self.providers
            .entry(connection.id)
            .and_modify(|provider| provider.send(&ToProvider::Ready));
        self.consumers.tell(
            None,
            |peer| peer.may_trace(connection.peer.uid),
            &Event::ProviderJoined { pid, name },
        );
    }

    pub(super) fn refuse_provider(&mut self, peer: Peer, reason: String) {
        for recording in
            self.recordings.values_mut().filter(|it| it.status.is_live() && it.wants(peer, ""))
        {
            let missing = Missing::new(format!("the events of pid {}", peer.pid), &reason);
            recording.note_missing(missing);
        }
        self.refusals.retain(|refusal| refusal.pid != u64::from(peer.pid));
        self.refusals.truncate(MAX_REFUSALS - 1);
        self.refusals.push_front(Refusal { pid: peer.pid.into(), uid: peer.uid, reason });
    }

    pub(super) fn hear_provider(
        &mut self,
        id: ConnectionId,
        message: ToManager,
        descriptor: Option<Foreign>,
    ) {
        let Some(provider) = self.providers.get_mut(&id) else { return };
        match message {
            ToManager::Confirm { serial, failed } => self.confirm(id, serial, failed),
            ToManager::Source { source, name }
                if source as usize == provider.sources.len() && name.len() <= MAX_NAME_BYTES =>
            {
                if provider.sources.len() < MAX_SOURCES {
                    provider.sources.push(name);
                    for recording in self.recordings_where(|recording| recording.status.is_live()) {
                        self.start_source(recording, id, source);
                    }
                }
            }
            ToManager::Source { source, .. } if source as usize >= MAX_SOURCES => {}
            ToManager::Maps { serial } => provider.pass_on_maps(serial, descriptor),
            ToManager::Hello { .. } | ToManager::Source { .. } => provider.disconnect(),
        }
    }

    pub(super) fn note_closed(&mut self, id: ConnectionId) {
        if let Some(provider) =
            self.providers.get_mut(&id).filter(|it| it.presence == Presence::Connected)
        {
            (provider.presence, provider.closed_ns) =
                (Presence::Closing, self.calibration.now_ns());
            provider.disconnect();
        }
        self.recordings.values_mut().for_each(|recording| recording.pending.stop_awaiting(id));
    }

    pub(super) fn note_gone(&mut self, id: ConnectionId) {
        self.note_closed(id);
        if let Some(provider) =
            self.providers.get_mut(&id).filter(|it| it.presence == Presence::Closing)
        {
            provider.presence = Presence::Gone(provider.departure());
        }
    }

    /// Reads the rest of a provider that has gone, and forgets it.
    pub(super) fn remove_provider(&mut self, id: ConnectionId) {
        let is_read = self.read_fully(id);
        if !is_read {
            self.count_unread(id, |_| true);
        }
        let Some(provider) = self.providers.remove(&id) else { return };
        let crashed = provider.presence == Presence::Gone(Departure::Crash);
        let (pid, name) = (provider.identity().pid, provider.identity().name.clone());
        for recording in self.recordings.values_mut() {
            if !recording.dismiss(id, &provider, Some(provider.closed_ns)) {
                continue;
            }
            if !is_read {
                recording.note_unread(&provider, "exit");
            }
            if crashed && recording.config.triggers.contains(&Trigger::Crash) {
                let cause = Cause {
                    trigger: Trigger::Crash,
                    pid,
                    time_ns: provider.closed_ns,
                    begin_ns: None,
                };
                recording.fire(&mut self.consumers, cause);
            }
        }
        self.consumers.tell(
            None,
            |peer| peer.may_trace(provider.peer.uid),
            &Event::ProviderLeft { pid, name, crashed },
        );
    }
}
