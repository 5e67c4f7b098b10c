//! Providers that speak, are refused, or go.

use super::connection::{ConnectionId, Peer};
use super::provider::{Departure, Presence};
use super::state::Engine;
use crate::protocol::{Cause, Event, HiddenSpans, Refusal, Trigger};
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::control::ToManager;
use fxtrace_ipc::hello::MAX_NAME_BYTES;
use std::time::Instant;

const MAX_REFUSALS: usize = 256;
/// The most data sources that are kept of a provider, and the most kinds of hidden spans.
const MAX_ITEMS: usize = 256;
/// The most messages that are read from a provider in one turn.
const MESSAGES_PER_TURN: usize = 1024;

impl Engine {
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

    /// Reads a provider's mailbox. Junk is skipped.
    pub(super) fn read_mail(&mut self, id: ConnectionId) {
        let mut bytes = Vec::new();
        for _ in 0..MESSAGES_PER_TURN {
            let Some(provider) = self
                .providers
                .get_mut(&id)
                .filter(|it| it.drain.buffer().to_manager.receive(&mut bytes))
            else {
                return;
            };
            let is_short = |text: &str| text.len() <= MAX_NAME_BYTES;
            match ToManager::decode(&bytes) {
                Some(ToManager::Confirm { serial, failed }) => self.confirm(id, serial, failed),
                // The manager's own source comes first, so the provider's ids are one lower.
                Some(ToManager::Source { source, name })
                    if source as usize + 1 == provider.sources.len()
                        && provider.sources.len() < MAX_ITEMS
                        && is_short(&name) =>
                {
                    provider.sources.push(name);
                    for recording in self.recordings_where(|recording| recording.status.is_live()) {
                        self.start_source(recording, id, source + 1);
                    }
                }
                Some(ToManager::HiddenSpans { cause, level, target, name })
                    if provider.next_hidden_spans.len() < MAX_ITEMS
                        && is_short(&target)
                        && is_short(&name) =>
                {
                    let program = provider.identity().name.clone();
                    provider.next_hidden_spans.insert(HiddenSpans {
                        program,
                        cause,
                        level,
                        target,
                        name,
                    });
                }
                Some(ToManager::EndOfHiddenSpans) => {
                    provider.hidden_spans = Some(std::mem::take(&mut provider.next_hidden_spans));
                }
                _ => {}
            }
        }
    }

    /// A provider's program has let go of its page.
    pub(super) fn note_ending(&mut self, id: ConnectionId) {
        if let Some(provider) =
            self.providers.get_mut(&id).filter(|it| it.presence == Presence::Running)
        {
            provider.presence = Presence::Ending(Instant::now());
        }
        self.recordings.values_mut().for_each(|recording| recording.pending.stop_awaiting(id));
    }

    pub(super) fn note_exit(&mut self, pid: u32) {
        for id in self.providers_where(|it| it.process.pid == pid && it.process.has_exited()) {
            if let Some(provider) =
                self.providers.get_mut(&id).filter(|it| it.presence == Presence::Running)
            {
                provider.last_seen_ns = self.calibration.now_ns();
            }
            self.note_gone(id);
        }
    }

    pub(super) fn note_gone(&mut self, id: ConnectionId) {
        self.note_ending(id);
        if let Some(provider) =
            self.providers.get_mut(&id).filter(|it| matches!(it.presence, Presence::Ending(_)))
        {
            provider.presence = Presence::Gone(provider.departure());
        }
    }

    /// Reads the rest of a provider whose program has ended, and of its other copies of the SDK, and
    /// forgets them.
    pub(super) fn remove_program(&mut self, id: ConnectionId) {
        self.note_gone(id);
        let Some(pid) = self.providers.get(&id).map(|it| it.identity().pid) else { return };
        let copies = self.providers_where(|it| it.identity().pid == pid && it.has_ended());
        // A copy that is first read after another's end would pass for the pid's next program.
        copies.iter().skip(1).for_each(|copy| _ = self.read_fully(*copy));
        for copy in copies {
            self.note_gone(copy);
            self.remove_provider(copy);
        }
    }

    fn remove_provider(&mut self, id: ConnectionId) {
        self.read_mail(id);
        self.note_what_is_lost(id);
        let is_read = self.read_fully(id);
        if !is_read {
            self.count_unread(id, |_| true);
        }
        let Some(provider) = self.providers.remove(&id) else { return };
        let ended_ns =
            provider.drain.exit_time_ns(&self.calibration).unwrap_or(provider.last_seen_ns);
        let crashed = provider.presence == Presence::Gone(Departure::Crash);
        let (pid, name) = (provider.identity().pid, provider.identity().name.clone());
        for recording in self.recordings.values_mut() {
            if !recording.dismiss(id, &provider, Some(ended_ns)) {
                continue;
            }
            if !is_read {
                recording.note_unread(&provider, "exit");
            }
            if crashed && recording.config.triggers.contains(&Trigger::Crash) {
                let cause =
                    Cause { trigger: Trigger::Crash, pid, time_ns: ended_ns, begin_ns: None };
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
