//! Which providers write for which recordings.

use super::connection::ConnectionId;
use super::provider::Presence;
use super::recording::{Awaited, Party};
use super::state::Engine;
use crate::protocol::{Config, Event, WhenFull};
use fxtrace_ipc::control::ToProvider;
use fxtrace_ipc::procfs;

const DEFAULT_PROVIDER_BUFFER_BYTES: u64 = 32 << 20;

impl Engine {
    /// Has a provider write for a recording that wants it. Returns the confirmations to expect.
    pub(super) fn admit(&mut self, id: u32, provider_id: ConnectionId) -> Vec<Awaited> {
        let is_wanted = self.recordings.get(&id).zip(self.providers.get(&provider_id)).is_some_and(
            |(recording, provider)| {
                provider.presence == Presence::Connected
                    && recording.wants(provider.peer, &provider.tokens)
            },
        );
        if !is_wanted {
            return Vec::new();
        }
        // What the provider has written so far is from before this recording.
        self.read_fully(provider_id);
        let serial = self.serial();
        let (Some(recording), Some(provider)) =
            (self.recordings.get_mut(&id), self.providers.get_mut(&provider_id))
        else {
            return Vec::new();
        };
        let comm = procfs::name(provider.peer.pid);
        recording.recorder.admit(&provider.drain, comm, self.calibration.now_ns());
        recording.members.add(provider_id);
        let selection = recording.recorder.selection();
        let start = ToProvider::Start {
            serial,
            recording: id,
            categories: selection.categories.clone(),
            level: selection.level,
            watched_spans: selection
                .span_triggers
                .iter()
                .map(|trigger| trigger.name.clone())
                .collect(),
        };
        let mut awaited =
            vec![Awaited { serial, party: Party::Provider(provider_id), label: provider.label() }];
        let sources = provider.sources.len() as u32;
        self.configure_buffer(provider_id);
        self.providers.entry(provider_id).and_modify(|provider| provider.send(&start));
        awaited
            .extend((0..sources).filter_map(|source| self.start_source(id, provider_id, source)));
        awaited
    }

    /// Ends every provider's part in a recording.
    pub(super) fn dismiss_all(&mut self, id: u32) {
        let members = self.members(id);
        for provider_id in members {
            if let (Some(recording), Some(provider)) =
                (self.recordings.get_mut(&id), self.providers.get_mut(&provider_id))
            {
                recording.dismiss(provider_id, provider, None);
                provider.send(&ToProvider::Stop { recording: id });
            }
            self.configure_buffer(provider_id);
        }
    }

    pub(super) fn members(&self, id: u32) -> Vec<ConnectionId> {
        self.recordings.get(&id).map(|recording| recording.members.ids()).unwrap_or_default()
    }

    /// Sizes a provider's buffer for its recordings, and has it wait only if all of them say so.
    fn configure_buffer(&mut self, id: ConnectionId) {
        let Some(provider) = self.providers.get_mut(&id) else { return };
        let mut recordings: Vec<_> =
            self.recordings.values_mut().filter(|it| it.members.contains(id)).collect();
        let asked =
            recordings.iter().filter_map(|recording| recording.config.provider_buffer_bytes).max();
        let bytes =
            asked.or(provider.preferred_buffer_bytes).unwrap_or(DEFAULT_PROVIDER_BUFFER_BYTES);
        let (least, most) = Config::PROVIDER_BUFFER_BYTES.into_inner();
        provider.waits = !recordings.is_empty()
            && recordings.iter().all(|it| it.config.when_full == WhenFull::Wait);
        provider.drain.configure(bytes.clamp(least, most), provider.waits);
        for recording in recordings.iter_mut().filter(|it| it.config.when_full == WhenFull::Wait) {
            if !provider.waits && recording.members.lose_waiting() {
                recording.tell(&mut self.consumers, Event::LostWaiting { recording: recording.id });
            }
        }
    }
}
