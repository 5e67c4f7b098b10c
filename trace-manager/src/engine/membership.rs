//! Which providers write for which recordings.

use super::connection::ConnectionId;
use super::provider::Presence;
use super::recording::{Awaited, Party};
use super::state::Engine;
use crate::protocol::{Config, Event, WhenFull};
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::control::ToProvider;
use fxtrace_ipc::instructions::Wanted;
use fxtrace_ipc::procfs;

const DEFAULT_PROVIDER_BUFFER_BYTES: u64 = 32 << 20;

impl Engine {
    /// Has a provider write for a recording that wants it. Returns the confirmations to expect.
    pub(super) fn admit(&mut self, id: u32, provider_id: ConnectionId) -> Vec<Awaited> {
        let is_wanted = self.recordings.get(&id).zip(self.providers.get(&provider_id)).is_some_and(
            |(recording, provider)| {
                provider.presence == Presence::Running
                    && recording.wants(provider.peer, &provider.tokens)
            },
        );
        if !is_wanted {
            return Vec::new();
        }
        // What the provider has written so far is from before this recording.
        self.read_fully(provider_id);
        let (Some(recording), Some(provider)) =
            (self.recordings.get_mut(&id), self.providers.get_mut(&provider_id))
        else {
            return Vec::new();
        };
        let comm = procfs::name(provider.peer.pid);
        recording.recorder.admit(&provider.drain, comm, self.calibration.now_ns());
        if !provider.is_fork {
            recording.recorder.show_in_counts(provider.identity());
        }
        recording.members.add(provider_id);
        let sources = provider.sources.len() as u32;
        provider.look_for_filters(usize::MAX);
        self.instruct(provider_id);
        let mut awaited =
            Vec::from_iter(self.ask_thread(provider_id, |serial| ToProvider::Apply { serial }));
        awaited
            .extend((0..sources).filter_map(|source| self.start_source(id, provider_id, source)));
        awaited
    }

    /// Ends every provider's part in a recording.
    pub(super) fn dismiss_all(&mut self, id: u32) {
        let members = self.members(id);
        for provider_id in members {
            let (Some(recording), Some(provider)) =
                (self.recordings.get_mut(&id), self.providers.get_mut(&provider_id))
            else {
                continue;
            };
            recording.dismiss(provider_id, provider, None);
            provider.counters.retain(|counters| counters.recording != id);
            provider.send(&ToProvider::Stop { recording: id });
            // Shrinking its buffer takes system calls.
            provider.look_for_filters(usize::MAX);
            self.instruct(provider_id);
            if self.recordings.values().all(|it| !it.members.contains(provider_id)) {
                self.providers.get(&provider_id).inspect(|it| it.drain.buffer().free_memory(0));
            }
        }
    }

    /// Has each member's thread write what it holds back. Returns the confirmations to expect.
    pub(super) fn flush_threads(&mut self, id: u32) -> Vec<Awaited> {
        let members = self.members(id).into_iter();
        members
            .filter_map(|it| self.ask_thread(it, |serial| ToProvider::Flush { serial }))
            .collect()
    }

    /// A provider with no thread has nothing to confirm: its next event follows the instructions.
    fn ask_thread(
        &mut self,
        id: ConnectionId,
        request: impl FnOnce(u64) -> ToProvider,
    ) -> Option<Awaited> {
        let serial = self.serial();
        let provider = self.providers.get_mut(&id).filter(|it| it.has_thread())?;
        provider.send(&request(serial));
        Some(Awaited { serial, party: Party::Provider(id), label: provider.label() })
    }

    /// Tells a provider what its recordings want now.
    pub(super) fn instruct(&mut self, id: ConnectionId) {
        self.configure_buffer(id);
        let Some(provider) = self.providers.get_mut(&id) else { return };
        let recordings = self.recordings.values().filter(|it| it.members.contains(id));
        let texts: Vec<_> = recordings
            .map(|recording| {
                let selection = recording.recorder.selection();
                let watched: String =
                    selection.span_triggers.iter().flat_map(|it| [&it.name, "\0"]).collect();
                let kinds =
                    recording.recorder.stack_outlet.iter().flat_map(|outlet| outlet.kinds());
                let kinds: String = kinds.flat_map(|kind| [kind, "\0"]).collect();
                (selection.level, selection.categories.to_string(), watched, kinds)
            })
            .collect();
        let wanted: Vec<_> = texts
            .iter()
            .map(|(level, categories, watched_spans, stack_kinds)| Wanted {
                level: *level,
                categories,
                watched_spans,
                stack_kinds,
            })
            .collect();
        if let Err(error) = provider.instruct(self.settings.terms, &wanted) {
            let what = format!("the events of {}", provider.label());
            let cause = format!("its page in the runtime folder cannot be written: {error}");
            self.note_lost(id, Missing::new(what, cause));
        }
    }

    /// Tells a provider's recordings what they lack of it, if anything.
    pub(super) fn note_what_is_lost(&mut self, id: ConnectionId) {
        let socket = self.settings.folders.first().map(|folder| folder.provider_socket());
        if let Some(missing) =
            self.providers.get(&id).and_then(|provider| provider.take_loss(socket))
        {
            self.note_lost(id, missing);
        }
    }

    fn note_lost(&mut self, id: ConnectionId, missing: Missing) {
        let recordings = self.recordings.values_mut().filter(|it| it.members.contains(id));
        recordings.for_each(|recording| recording.note_missing(missing.clone()));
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
