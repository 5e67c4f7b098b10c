//! Turns alerts and slow spans into the causes of snapshots.

use crate::protocol::{Cause, Config, Trigger};
use fxtrace_forwarder::{Notice, Recorder};
use std::collections::BTreeSet;

const MAX_ALERT_NAMES: usize = 256;

#[derive(Default)]
pub(crate) struct Triggers {
    /// What has fired since the last marked snapshot. These causes mark the recording's last output.
    unsaved: Vec<Cause>,
    /// The names of the alerts so far: all that a trigger names, and a limited number of others.
    alert_names: BTreeSet<String>,
}

impl Triggers {
    pub fn unsaved(&self) -> &[Cause] {
        &self.unsaved
    }

    /// Notes that a snapshot with these causes covers everything that fired until the latest of them.
    pub fn note_saved(&mut self, causes: &[Cause]) {
        let latest_ns = causes.iter().map(|cause| cause.time_ns).max();
        self.unsaved.retain(|cause| Some(cause.time_ns) > latest_ns);
    }

    /// The triggers that have met no span or alert of their name and, if any, the names that there were.
    pub(super) fn unmatched(
        &self,
        config: &Config,
        recorder: &Recorder,
    ) -> (Vec<Trigger>, Vec<String>) {
        let is_unmatched = |trigger: &&Trigger| match trigger {
            Trigger::Alert(_) => !self.alert_names.iter().any(|name| trigger.takes_alert(name)),
            Trigger::Span { name, fields, .. } => !recorder.has_watched(name, fields),
            Trigger::Stall(_) | Trigger::Memory(_) | Trigger::Crash => false,
        };
        let unmatched: Vec<_> = config.triggers.iter().filter(is_unmatched).cloned().collect();
        let names = recorder.span_names().chain(self.alert_names.iter().cloned());
        let names: BTreeSet<_> = names.take_while(|_| !unmatched.is_empty()).collect();
        (unmatched, names.into_iter().collect())
    }

    pub(super) fn note_fired(&mut self, cause: &Cause) {
        cause.clone().add_to(&mut self.unsaved);
    }

    /// What `notices` fire. Of a burst, only as many count as a snapshot would name.
    pub(super) fn causes(&mut self, config: &Config, notices: &[Notice]) -> Vec<Cause> {
        let mut causes = Vec::new();
        let fired = notices.iter().filter_map(|notice| self.cause(config, notice));
        fired.for_each(|cause| cause.add_to(&mut causes));
        causes
    }

    fn cause(&mut self, config: &Config, notice: &Notice) -> Option<Cause> {
        match *notice {
            Notice::Alert { ref name, pid, time_ns } => {
                let is_named = |it: &Trigger| matches!(it, Trigger::Alert(named) if named == name);
                let may_note = self.alert_names.len() < MAX_ALERT_NAMES
                    || config.triggers.iter().any(is_named);
                if may_note && !self.alert_names.contains(name) {
                    self.alert_names.insert(name.clone());
                }
                let awaited = config.triggers.iter().find(|it| it.takes_alert(name))?;
                // A name that no trigger could have, such as an empty one, fires as `alert:*`.
                let named = format!("alert:{name}").parse::<Trigger>();
                let trigger = named.unwrap_or_else(|_| awaited.clone());
                Some(Cause { trigger, pid, time_ns, begin_ns: None })
            }
            Notice::SlowSpan { trigger, pid, begin_ns, time_ns } => {
                let trigger = config.span_triggers().nth(trigger)?.0.clone();
                Some(Cause { trigger, pid, time_ns, begin_ns: Some(begin_ns) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(triggers: &[&str]) -> Config {
        Config {
            triggers: triggers.iter().map(|it| it.parse().unwrap()).collect(),
            ..Config::default()
        }
    }

    fn alert(name: &str, time_ns: u64) -> Notice {
        Notice::Alert { name: name.to_owned(), pid: 1, time_ns }
    }

    #[test]
    fn a_burst_fires_in_time_order_and_stays_unsaved_until_a_snapshot_covers_it() {
        let (mut triggers, config) = (Triggers::default(), config(&["alert:*", "span:get:1s"]));
        let slow = |time_ns| Notice::SlowSpan { trigger: 0, pid: 1, begin_ns: 0, time_ns };
        let causes = triggers.causes(&config, &[slow(4), alert("", 2), alert("a", 1), slow(3)]);
        let names: Vec<_> =
            causes.iter().map(|it| format!("{} {}", it.time_ns, it.trigger)).collect();
        assert_eq!(names, ["1 alert:a", "2 alert:*", "3 span:get:1s", "4 span:get:1s"]);
        causes.iter().for_each(|cause| triggers.note_fired(cause));
        triggers.note_saved(&[]);
        triggers.note_saved(&causes[1..2]);
        assert_eq!(triggers.unsaved(), &causes[2..]);
    }
}
