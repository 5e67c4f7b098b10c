//! A recording's way from its start to its end. [`State`] has the diagram.

use super::recording::Recording;
use super::rounds::{Awaited, Party, Purpose, Round};
use super::{Asker, Engine};
use crate::protocol::{Completion, Ending, Event, State};
use fxtrace_ipc::control::SourceStep;
use std::time::Duration;

/// The one occasion after which a recording reads no more.
const STOP: &str = "stop";

impl Engine {
    pub(super) fn recordings_where(&self, holds: impl Fn(&Recording) -> bool) -> Vec<u32> {
        self.recordings
            .values()
            .filter(|recording| holds(recording))
            .map(|recording| recording.id)
            .collect()
    }

    /// From `Configured` or `Stopped`.
    pub(super) fn start(&mut self, id: u32, clear: bool, asker: Asker) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if clear {
            recording.recorder.clear();
        }
        recording.enter(State::Starting, &mut self.consumers);
        let awaited = self
            .providers_where(|_| true)
            .into_iter()
            .flat_map(|provider| self.admit(id, provider))
            .collect();
        self.begin_round(id, Purpose::Start(asker), awaited);
    }

    /// Has data sources and the feed write what they hold back, for a flush or a snapshot.
    pub(super) fn flush(&mut self, id: u32, purpose: Purpose) {
        let mut awaited = self.call_sources(id, SourceStep::Flush);
        awaited.extend(self.flush_feed(id));
        self.begin_round(id, purpose, awaited);
    }

    /// From any state but `Configured`.
    pub(super) fn stop(&mut self, id: u32, asker: Option<Asker>) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if let Some(Purpose::Stop(askers)) = recording
            .rounds
            .iter_mut()
            .map(|it| &mut it.purpose)
            .find(|it| matches!(it, Purpose::Stop(_)))
        {
            return askers.extend(asker);
        }
        if !recording.is_live() {
            return asker.into_iter().for_each(|asker| asker.reply(Completion::default()));
        }
        recording.enter(State::Stopping, &mut self.consumers);
        let mut awaited = self.call_sources(id, SourceStep::Stop);
        awaited.extend(self.flush_feed(id));
        self.begin_round(id, Purpose::Stop(asker.into_iter().collect()), awaited);
    }

    pub(super) fn terminate_where(&mut self, ending: Ending, holds: impl Fn(&Recording) -> bool) {
        for id in self.recordings_where(holds) {
            if let Some(recording) = self.recordings.get_mut(&id) {
                // Nobody is left to give up on a stalled output, or to flush the feed.
                recording.ending.take_if(|earlier| *earlier == Ending::Requested);
                recording.stop_awaiting(recording.owner);
            }
            self.terminate(id, ending.clone());
        }
    }

    /// Stops the recording if need be, and then writes the rest of it.
    pub(super) fn terminate(&mut self, id: u32, ending: Ending) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.ending.get_or_insert(ending);
        match recording.state {
            State::Starting | State::Running => self.stop(id, None),
            State::Configured | State::Stopped => self.write_the_rest(id),
            State::Stopping | State::Terminating | State::Terminated => {}
        }
    }

    fn flush_feed(&mut self, id: u32) -> Option<Awaited> {
        let serial = self.serial();
        let recording = self
            .recordings
            .get(&id)
            .filter(|it| it.feed.is_some() && it.state != State::Stopped)?;
        self.consumers.peer(recording.owner)?;
        let event =
            Event::FlushFeed { recording: id, serial, is_final: recording.ending.is_some() };
        recording.tell_owner(&mut self.consumers, event);
        Some(Awaited {
            serial,
            party: Party::Feed(recording.owner),
            label: "the profiler".to_owned(),
        })
    }

    fn begin_round(&mut self, id: u32, purpose: Purpose, awaited: Vec<Awaited>) {
        self.recordings
            .entry(id)
            .and_modify(|recording| recording.rounds.push(Round::new(purpose, awaited)));
        self.finish_rounds(id);
    }

    pub(super) fn finish_rounds(&mut self, id: u32) {
        while let Some(recording) = self.recordings.get_mut(&id) {
            let timeout = Duration::from_millis(recording.config.timeout_ms);
            // Once it has stopped, the earlier rounds have nothing to wait for.
            let is_active = recording.takes_events();
            let Some(round) =
                recording.rounds.extract_if(.., |it| !is_active || it.is_over(timeout)).next()
            else {
                break;
            };
            let late = round.late();
            late.iter()
                .for_each(|who| recording.note_problem(format!("{who} did not answer in time")));
            match round.purpose {
                Purpose::Start(asker) => {
                    if recording.state == State::Starting {
                        recording.enter(State::Running, &mut self.consumers);
                    }
                    asker.reply(Completion { late, output_bytes: 0 });
                }
                Purpose::Flush(asker) => self.finish_flush(id, asker, late),
                Purpose::Snapshot { asker, output, causes } => {
                    self.save_snapshot(id, asker, *output, &causes, late)
                }
                Purpose::Stop(askers) => self.finish_stop(id, askers, late),
            }
        }
        self.remove_if_done(id);
    }

    /// Brings a recording up to this moment, crashes included, for the `occasion` that a user is told of.
    pub(super) fn collect(&mut self, id: u32, occasion: &str) {
        for provider in self.members(id) {
            if self.providers.get(&provider).is_some_and(|provider| provider.has_exited()) {
                self.note_gone(provider);
                self.remove_provider(provider);
            }
            if !self.read_fully(provider)
                && let Some(recording) = self.recordings.get_mut(&id)
            {
                recording.note_unread(&self.providers[&provider], occasion);
                if occasion == STOP {
                    self.count_unread(provider, |recording| recording == id);
                }
            }
        }
        self.recordings.entry(id).and_modify(|recording| _ = recording.read_feed(true));
        self.announce_notices(id);
    }

    fn finish_stop(&mut self, id: u32, askers: Vec<Asker>, late: Vec<String>) {
        self.collect(id, STOP);
        self.dismiss_all(id);
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.recorder.flush(true);
        recording.enter(State::Stopped, &mut self.consumers);
        askers
            .into_iter()
            .for_each(|asker| asker.reply(Completion { late: late.clone(), output_bytes: 0 }));
        if recording.ending.is_some() {
            self.write_the_rest(id);
        }
    }

    fn remove_if_done(&mut self, id: u32) {
        let is_done = |it: &Recording| {
            it.state == State::Terminating && it.report.is_some() && it.snapshots.is_empty()
        };
        if !self.recordings.get(&id).is_some_and(is_done) {
            return;
        }
        let Some(mut recording) = self.recordings.remove(&id) else { return };
        recording.enter(State::Terminated, &mut self.consumers);
        let summary = recording.summary(&self.providers);
        recording.tell(
            &mut self.consumers,
            Event::Terminated { recording: id, summary: Box::new(summary.clone()) },
        );
        recording.terminators.drain(..).for_each(|asker| asker.reply(&summary));
    }
}
