//! Calls the instances of providers' data sources, and announces their states.

use super::connection::ConnectionId;
use super::provider::{Presence, ProcessCounters};
use super::recording::{Awaited, InstanceId, Party};
use super::state::Engine;
use crate::protocol::{Event, SourceState};
use fxtrace_ipc::control::{SourceStep, ToProvider};
use std::time::Instant;

impl Engine {
    /// Starts an instance of a member's data source, if the recording asks for it.
    pub(super) fn start_source(
        &mut self,
        id: u32,
        provider_id: ConnectionId,
        source: u32,
    ) -> Option<Awaited> {
        let recording =
            self.recordings.get_mut(&id).filter(|it| it.members.contains(provider_id))?;
        let name = self.providers.get(&provider_id)?.sources.get(source as usize)?;
        let config =
            recording.config.data_sources.iter().find(|wanted| wanted.name == *name)?.config_text();
        recording.sources.add((provider_id, source), name);
        self.call_source(id, (provider_id, source), SourceStep::Start, config)
    }

    /// Calls each of a recording's live instances. Returns the confirmations to expect.
    pub(super) fn call_sources(&mut self, id: u32, step: SourceStep) -> Vec<Awaited> {
        let called = self.recordings.get(&id).map(|it| it.sources.to_call(step));
        let call = |instance| self.call_source(id, instance, step, String::new());
        called.into_iter().flatten().filter_map(call).collect()
    }

    /// A provider has carried out a request.
    pub(super) fn confirm(&mut self, provider_id: ConnectionId, serial: u64, failed: bool) {
        let change = self.recordings.values_mut().find_map(|recording| {
            recording.pending.confirm(Party::Provider(provider_id), serial);
            Some((recording.id, recording.sources.confirm(provider_id, serial, failed)?))
        });
        if let Some((id, (instance, state))) = change {
            self.announce_source_state(id, instance, state);
        }
    }

    fn call_source(
        &mut self,
        id: u32,
        instance: InstanceId,
        step: SourceStep,
        config: String,
    ) -> Option<Awaited> {
        let (serial, (provider_id, source)) = (self.serial(), instance);
        let provider =
            self.providers.get_mut(&provider_id).filter(|it| it.presence == Presence::Running)?;
        match (source.checked_sub(1), step) {
            (Some(source), _) => {
                provider.send(&ToProvider::Source { serial, recording: id, source, step, config })
            }
            (None, SourceStep::Start) => provider.counters.push(ProcessCounters::new(id, &config)),
            (None, _) => provider.counters.iter_mut().for_each(|it| it.due = Instant::now()),
        }
        let name = provider.sources.get(source as usize)?;
        let label = format!("data source {name} of {}", provider.label());
        if let Some(state) = self.recordings.get_mut(&id)?.sources.called(instance, serial, step) {
            self.announce_source_state(id, instance, state);
        }
        if source == 0 {
            self.sample_counters(provider_id);
            self.confirm(provider_id, serial, false);
            return None;
        }
        Some(Awaited { serial, party: Party::Provider(provider_id), label })
    }

    /// Samples the instances of the manager's own source that are due, and says when the next one is.
    pub(super) fn sample_counters(&mut self, id: ConnectionId) -> Option<Instant> {
        let provider = self.providers.get_mut(&id).filter(|it| it.presence == Presence::Running)?;
        let (names, now_ns) = (provider.drain.names(), self.calibration.now_ns());
        for counters in provider.counters.iter_mut().filter(|it| it.due <= Instant::now()) {
            let recording = self.recordings.get_mut(&counters.recording)?;
            counters.sample(provider.process.pid, names, now_ns, |it| {
                recording.recorder.take(names, &it, true)
            });
        }
        provider.counters.iter().map(|counters| counters.due).min()
    }

    fn announce_source_state(
        &mut self,
        id: u32,
        (provider_id, source): InstanceId,
        state: SourceState,
    ) -> Option<()> {
        let (recording, provider) =
            (self.recordings.get_mut(&id)?, self.providers.get(&provider_id)?);
        let (pid, name) = (provider.identity().pid, provider.sources.get(source as usize)?.clone());
        if state == SourceState::Failed {
            recording.problems.add(format!("data source {name} of {} panicked", provider.label()));
        }
        recording.tell(&mut self.consumers, Event::SourceState { recording: id, pid, name, state });
        Some(())
    }
}
