//! The instances of providers' data sources that run for one recording.

use crate::engine::connection::ConnectionId;
use crate::protocol::{BufferingMode, SourceState};
use fxtrace_ipc::control::SourceStep;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How often data sources are asked to repeat their state in circular mode.
const CLEAR_PERIOD: Duration = Duration::from_secs(2);

/// A provider, and its number for one of its data sources.
pub(crate) type InstanceId = (ConnectionId, u32);

struct Instance {
    state: SourceState,
    /// The calls that the provider has not confirmed, by serial.
    calls: Vec<(u64, SourceStep)>,
}

pub(crate) struct Instances {
    instances: BTreeMap<InstanceId, Instance>,
    started_names: BTreeSet<String>,
    cleared_at: Instant,
    cleared_at_rotation: u64,
}

impl Instances {
    pub(super) fn new() -> Self {
        let (instances, started_names) = Default::default();
        Self { instances, started_names, cleared_at: Instant::now(), cleared_at_rotation: 0 }
    }

    pub fn add(&mut self, id: InstanceId, name: &str) {
        self.instances.insert(id, Instance { state: SourceState::Starting, calls: Vec::new() });
        self.started_names.insert(name.to_owned());
    }

    pub fn state(&self, id: InstanceId) -> Option<SourceState> {
        self.instances.get(&id).map(|instance| instance.state)
    }

    /// The instances that should be called for `step`.
    pub fn to_call(&self, step: SourceStep) -> Vec<InstanceId> {
        // A hung instance must not collect a call every few seconds.
        let is_called = |it: &Instance| {
            matches!(it.state, SourceState::Starting | SourceState::Running)
                && (step != SourceStep::ClearIncrementalState
                    || it.calls.iter().all(|(_, pending)| *pending != step))
        };
        self.instances.iter().filter(|(_, it)| is_called(it)).map(|(id, _)| *id).collect()
    }

    /// Notes a call. Returns the instance's new state, if the call gives it one.
    pub fn called(&mut self, id: InstanceId, serial: u64, step: SourceStep) -> Option<SourceState> {
        let instance = self.instances.get_mut(&id)?;
        instance.calls.push((serial, step));
        instance.state = match step {
            SourceStep::Start => SourceState::Starting,
            SourceStep::Stop => SourceState::Stopping,
            _ => return None,
        };
        Some(instance.state)
    }

    /// Notes that a call is done. Returns the instance and its new state, if that gives it one.
    pub fn confirm(
        &mut self,
        provider: ConnectionId,
        serial: u64,
        failed: bool,
    ) -> Option<(InstanceId, SourceState)> {
        self.instances.range_mut((provider, 0)..=(provider, u32::MAX)).find_map(|(id, instance)| {
            let (_, step) =
                instance.calls.extract_if(.., |(called, _)| *called == serial).next()?;
            instance.state = match (step, instance.state) {
                (_, SourceState::Failed) => return None,
                _ if failed => SourceState::Failed,
                (SourceStep::Start, SourceState::Starting) => SourceState::Running,
                (SourceStep::Stop, _) => SourceState::Stopped,
                _ => return None,
            };
            Some((*id, instance.state))
        })
    }

    /// Whether the instances should now repeat their state, for a new file or a circular buffer.
    pub fn take_clear_if_due(&mut self, mode: BufferingMode, rotations: u64) -> bool {
        let is_due = rotations != self.cleared_at_rotation
            || mode == BufferingMode::Circular && self.cleared_at.elapsed() >= CLEAR_PERIOD;
        if is_due {
            (self.cleared_at, self.cleared_at_rotation) = (Instant::now(), rotations);
        }
        is_due
    }

    pub(super) fn remove_provider(&mut self, provider: ConnectionId) {
        self.instances.retain(|(id, _), _| *id != provider);
    }

    /// Whether any provider had a data source of this name.
    pub(super) fn has_started(&self, name: &str) -> bool {
        self.started_names.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SourceStep::*;

    const ID: InstanceId = (1, 0);

    fn starting() -> Instances {
        let mut instances = Instances::new();
        instances.add(ID, "stats");
        assert_eq!(instances.called(ID, 1, Start), Some(SourceState::Starting));
        instances
    }

    #[test]
    fn a_start_that_is_confirmed_after_a_stop_does_not_revive_the_instance() {
        let mut instances = starting();
        assert_eq!(instances.called(ID, 2, Stop), Some(SourceState::Stopping));
        assert_eq!(instances.confirm(1, 1, false), None);
        assert_eq!(instances.confirm(2, 2, false), None);
        assert_eq!(instances.confirm(1, 2, false), Some((ID, SourceState::Stopped)));
        instances.remove_provider(1);
        assert!(instances.state(ID).is_none() && instances.has_started("stats"));
    }

    #[test]
    fn hung_and_failed_instances_collect_no_calls() {
        let mut instances = starting();
        instances.called(ID, 2, ClearIncrementalState);
        assert_eq!(
            (instances.to_call(ClearIncrementalState), instances.to_call(Flush)),
            (vec![], vec![ID])
        );
        assert_eq!(instances.confirm(1, 1, true), Some((ID, SourceState::Failed)));
        assert_eq!(instances.to_call(Flush), []);
    }

    #[test]
    fn each_rotation_asks_for_the_state_once() {
        let mut instances = starting();
        let due = [0, 1, 1].map(|it| instances.take_clear_if_due(BufferingMode::Streaming, it));
        assert_eq!(due, [false, true, false]);
    }
}
