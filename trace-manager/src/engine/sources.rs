//! The instances of providers' data sources: calling them, and following their states.

use super::provider::Presence;
use super::rounds::{Awaited, Party};
use super::{ConnectionId, Engine};
use crate::protocol::{Event, SourceState};
use fxtrace_ipc::control::{SourceStep, ToProvider};

/// A data source's part in one recording.
pub(super) struct Instance {
    pub source: u32,
    pub state: SourceState,
    /// The calls that it has not confirmed.
    calls: Vec<(u64, SourceStep)>,
}

impl Engine {
    /// Starts an instance of a member's data source, if the recording asks for it.
    pub(super) fn start_source(
        &mut self,
        id: u32,
        provider_id: ConnectionId,
        source: u32,
    ) -> Option<Awaited> {
        let recording = self.recordings.get_mut(&id)?;
        let name = self.providers.get(&provider_id)?.sources.get(source as usize)?;
        let config =
            recording.config.data_sources.iter().find(|wanted| wanted.name == *name)?.config_text();
        let instances = &mut recording.members.get_mut(&provider_id)?.instances;
        instances.push(Instance { source, state: SourceState::Starting, calls: Vec::new() });
        recording.matched_sources.insert(name.clone());
        self.call_source(id, provider_id, source, SourceStep::Start, config)
    }

    /// Calls each of a recording's live instances. Returns the confirmations to expect.
    pub(super) fn call_sources(&mut self, id: u32, step: SourceStep) -> Vec<Awaited> {
        let members = self.recordings.get(&id).into_iter().flat_map(|recording| &recording.members);
        let instances = members
            .flat_map(|(provider, member)| member.instances.iter().map(move |it| (*provider, it)));
        // A hung instance must not collect a call every few seconds.
        let is_called = |it: &Instance| {
            matches!(it.state, SourceState::Starting | SourceState::Running)
                && (step != SourceStep::ClearIncrementalState
                    || it.calls.iter().all(|(_, pending)| *pending != step))
        };
        let called: Vec<_> = instances
            .filter(|(_, it)| is_called(it))
            .map(|(provider, it)| (provider, it.source))
            .collect();
        called
            .into_iter()
            .filter_map(|(provider, source)| {
                self.call_source(id, provider, source, step, String::new())
            })
            .collect()
    }

    fn call_source(
        &mut self,
        id: u32,
        provider_id: ConnectionId,
        source: u32,
        step: SourceStep,
        config: String,
    ) -> Option<Awaited> {
        let serial = self.serial();
        let provider =
            self.providers.get_mut(&provider_id).filter(|it| it.presence == Presence::Connected)?;
        provider.send(&ToProvider::Source { serial, recording: id, source, step, config });
        let label = format!(
            "data source {} of {}",
            provider.sources.get(source as usize)?,
            provider.label()
        );
        let instances = &mut self.recordings.get_mut(&id)?.members.get_mut(&provider_id)?.instances;
        instances.iter_mut().find(|instance| instance.source == source)?.calls.push((serial, step));
        match step {
            SourceStep::Start => {
                self.set_source_state(id, provider_id, source, SourceState::Starting)
            }
            SourceStep::Stop => {
                self.set_source_state(id, provider_id, source, SourceState::Stopping)
            }
            _ => None,
        };
        Some(Awaited { serial, party: Party::Provider(provider_id), label })
    }

    /// A provider has carried out a request.
    pub(super) fn confirm(&mut self, provider_id: ConnectionId, serial: u64, failed: bool) {
        let mut change = None;
        for recording in self.recordings.values_mut() {
            recording.confirm(Party::Provider(provider_id), serial);
            for instance in
                recording.members.get_mut(&provider_id).into_iter().flat_map(|it| &mut it.instances)
            {
                let step = instance
                    .calls
                    .extract_if(.., |(called, _)| *called == serial)
                    .next()
                    .map(|(_, step)| step);
                let state = match (step, instance.state) {
                    (None, _) | (_, SourceState::Failed) => continue,
                    _ if failed => SourceState::Failed,
                    (Some(SourceStep::Start), SourceState::Starting) => SourceState::Running,
                    (Some(SourceStep::Stop), _) => SourceState::Stopped,
                    _ => continue,
                };
                change = Some((recording.id, instance.source, state));
            }
        }
        if let Some((id, source, state)) = change {
            self.set_source_state(id, provider_id, source, state);
        }
    }

    fn set_source_state(
        &mut self,
        id: u32,
        provider_id: ConnectionId,
        source: u32,
        state: SourceState,
    ) -> Option<()> {
        let (recording, provider) =
            (self.recordings.get_mut(&id)?, self.providers.get(&provider_id)?);
        let instances = &mut recording.members.get_mut(&provider_id)?.instances;
        instances.iter_mut().find(|instance| instance.source == source)?.state = state;
        let name = provider.sources.get(source as usize)?.clone();
        if state == SourceState::Failed {
            recording.note_problem(format!("data source {name} of {} panicked", provider.label()));
        }
        recording.tell(
            &mut self.consumers,
            Event::SourceState { recording: id, pid: provider.identity().pid, name, state },
        );
        Some(())
    }
}
