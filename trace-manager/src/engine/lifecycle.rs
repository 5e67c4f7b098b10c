//! A recording's way from its start to its end. [`State`] has the diagram.

use super::connection::ConnectionId;
use super::consumers::Asker;
use super::recording::{Action, Awaited, Party, Recording, Waiter};
use super::state::Engine;
use crate::protocol::{Completion, Ending, Event, State};
use fxtrace_forwarder::{OutputError, SinkEvent};
use fxtrace_ipc::control::SourceStep;
use std::time::Duration;

/// The one occasion after which a recording reads no more.
const STOP: &str = "stop";

impl Engine {
    /// From `Configured` or `Stopped`.
    pub(super) fn start(&mut self, id: u32, clear: bool, asker: Asker) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if clear {
            recording.recorder.clear();
        }
        self.find_pages();
        self.recordings.entry(id).and_modify(|it| it.enter(State::Starting, &mut self.consumers));
        let awaited = self
            .providers_where(|_| true)
            .into_iter()
            .flat_map(|provider| self.admit(id, provider))
            .collect();
        self.await_confirmations(id, Action::Start(asker), awaited);
    }

    /// Has data sources and feeds write what they hold back, for a flush or a snapshot.
    pub(super) fn flush(&mut self, id: u32, action: Action) {
        let mut awaited = self.call_sources(id, SourceStep::Flush);
        awaited.extend(self.flush_threads(id));
        self.await_with_feeds(id, action, awaited);
    }

    /// From any state but `Configured`.
    pub(super) fn stop(&mut self, id: u32, asker: Option<Asker>) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if let Some(askers) = recording.pending.stop_askers() {
            return askers.extend(asker);
        }
        if !recording.status.is_live() {
            return asker.into_iter().for_each(|asker| asker.reply(Completion::default()));
        }
        recording.enter(State::Stopping, &mut self.consumers);
        let mut awaited = self.call_sources(id, SourceStep::Stop);
        awaited.extend(self.flush_threads(id));
        self.await_with_feeds(id, Action::Stop(asker.into_iter().collect()), awaited);
    }

    /// Ends recordings without their owners, who will flush no feed.
    pub(super) fn terminate_where(&mut self, ending: Ending, holds: impl Fn(&Recording) -> bool) {
        for id in self.recordings_where(holds) {
            self.recordings.entry(id).and_modify(|it| it.pending.stop_awaiting(it.owner));
            self.terminate(id, ending.clone());
        }
    }

    /// Stops the recording if need be, and then writes the rest of it.
    pub(super) fn terminate(&mut self, id: u32, ending: Ending) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.status.end_for(ending);
        match recording.status.state() {
            State::Starting | State::Running => self.stop(id, None),
            State::Configured | State::Stopped => self.write_the_rest(id),
            State::Stopping | State::Terminating | State::Terminated => {}
        }
    }

    pub(super) fn hear_sink(&mut self, id: u32, event: SinkEvent) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        match event {
            // Being woken is enough.
            SinkEvent::CaughtUp => {}
            // The first output is the owner's to bring unasked.
            SinkEvent::WantsOutput { is_first: true } => {}
            SinkEvent::WantsOutput { is_first: false } => {
                recording.tell_owner(&mut self.consumers, Event::OutputWanted { recording: id })
            }
            SinkEvent::Reached { barrier, output_bytes } => {
                recording.outputs.note_flushed(barrier, output_bytes)
            }
            SinkEvent::Finished(report) => {
                let ending = report.error.as_ref().map(|error| match error {
                    OutputError::ReceiverGone => Ending::ReceiverGone,
                    OutputError::DiskAlmostFull => Ending::DiskAlmostFull,
                    other => Ending::WriteError { message: other.to_string() },
                });
                recording.outputs.note_finished(report);
                let keeps =
                    recording.config.keep_unwritten && recording.recorder.stream().is_none();
                match ending {
                    Some(ending) if keeps && !self.is_stopping => self.keep_buffer(id, ending),
                    Some(ending) => self.terminate(id, ending),
                    None => {}
                }
            }
        }
    }

    pub(super) fn hear_snapshot(&mut self, id: u32, snapshot: u64, event: SinkEvent) {
        if let (Some(recording), SinkEvent::Finished(report)) =
            (self.recordings.get_mut(&id), event)
        {
            recording.outputs.note_snapshot_finished(snapshot, &report);
        }
    }

    /// Carries out the requests that are confirmed or overdue.
    pub(super) fn finish_pending(&mut self, id: u32) {
        while let Some(request) = self.recordings.get(&id).and_then(|it| it.pending.due_for_feeds())
        {
            let feed = self.flush_feeds(id);
            self.recordings.entry(id).and_modify(|it| it.pending.await_feed(request, feed));
        }
        while let Some(recording) = self.recordings.get_mut(&id) {
            // Once the recording has stopped, earlier requests have nothing to wait for.
            let timeout = Some(Duration::from_millis(recording.config.timeout_ms))
                .filter(|_| recording.status.takes_events());
            let Some((action, late)) = recording.pending.take_ready(timeout) else { break };
            late.iter()
                .for_each(|who| recording.problems.add(format!("{who} did not answer in time")));
            match action {
                Action::Start(asker) => {
                    if recording.status.state() == State::Starting {
                        recording.enter(State::Running, &mut self.consumers);
                    }
                    asker.reply(Completion { late, output_bytes: 0 });
                }
                Action::Flush(asker) => {
                    self.collect(id, "flush");
                    let waiter = Waiter { id: self.serial(), asker, late };
                    self.write_out(id, waiter);
                }
                Action::Snapshot { asker, output, causes } => {
                    self.collect(id, "snapshot");
                    let waiter = Waiter { id: self.serial(), asker, late };
                    self.save_snapshot(id, waiter, *output, &causes);
                }
                Action::Stop(askers) => self.finish_stop(id, askers, late),
            }
        }
        self.remove_if_done(id);
    }

    /// Leaves a buffer whose last write has failed in the manager, for a `terminate` with another output.
    fn keep_buffer(&mut self, id: u32, failure: Ending) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.status.end_for(failure);
        recording.enter(State::Stopped, &mut self.consumers);
        recording.status.keep();
        recording.outputs.reopen();
        recording.announce_end(&self.providers, &mut self.consumers);
    }

    fn flush_feeds(&mut self, id: u32) -> Option<Awaited> {
        let serial = self.serial();
        self.flush_raw_stacks(id, serial);
        let has_open_feeds = |it: &&Recording| !it.feeds.is_empty() && it.status.takes_events();
        let recording = self.recordings.get(&id).filter(has_open_feeds)?;
        self.consumers.peer(recording.owner)?;
        let is_final = recording.status.ending().is_some();
        recording
            .tell_owner(&mut self.consumers, Event::FlushFeed { recording: id, serial, is_final });
        let label = "the profiler".to_owned();
        Some(Awaited { serial, party: Party::Feed(recording.owner), label })
    }

    /// Sends the owner the raw stacks so far, which it must have before it flushes its feed.
    fn flush_raw_stacks(&mut self, id: u32, serial: u64) {
        if self.recordings.get(&id).is_none_or(|it| it.recorder.stack_outlet.is_none()) {
            return;
        }
        for provider in self.members(id) {
            self.remove_if_exited(provider);
            self.read_fully(provider);
        }
        let outlet = self.recordings.get_mut(&id).and_then(|it| it.recorder.stack_outlet.as_mut());
        outlet.into_iter().for_each(|outlet| outlet.mark_flush(serial));
    }

    fn remove_if_exited(&mut self, id: ConnectionId) {
        if self.providers.get(&id).is_some_and(|provider| provider.process.has_exited()) {
            self.remove_program(id);
        }
    }

    fn await_confirmations(&mut self, id: u32, action: Action, awaited: Vec<Awaited>) {
        self.recordings.entry(id).and_modify(|recording| recording.pending.add(action, awaited));
        self.finish_pending(id);
    }

    /// Also has the feeds flushed. Providers write raw stacks when they flush, so a feed that takes those
    /// comes after them.
    fn await_with_feeds(&mut self, id: u32, action: Action, mut awaited: Vec<Awaited>) {
        match self.recordings.get_mut(&id).filter(|it| it.recorder.stack_outlet.is_some()) {
            Some(recording) => {
                recording.pending.add_before_feeds(action, awaited);
                self.finish_pending(id);
            }
            None => {
                awaited.extend(self.flush_feeds(id));
                self.await_confirmations(id, action, awaited);
            }
        }
    }

    /// Brings a recording up to this moment, crashes included, for the `occasion` that a user is told of.
    fn collect(&mut self, id: u32, occasion: &str) {
        self.calibrate();
        let now_ns = self.calibration.now_ns();
        for provider in self.members(id) {
            self.remove_if_exited(provider);
            self.read_mail(provider);
            self.note_what_is_lost(provider);
            if !self.read_fully(provider)
                && let Some(recording) = self.recordings.get_mut(&id)
            {
                recording.note_unread(&self.providers[&provider], occasion);
                if occasion == STOP {
                    self.count_unread(provider, |recording| recording == id);
                }
            }
        }
        if let Some(recording) = self.recordings.get_mut(&id).filter(|it| it.status.takes_events())
        {
            recording.read_feeds(true);
            recording.recorder.complete(now_ns, occasion == STOP);
            recording.announce_notices(&mut self.consumers);
        }
    }

    fn finish_stop(&mut self, id: u32, askers: Vec<Asker>, late: Vec<String>) {
        self.collect(id, STOP);
        self.dismiss_all(id);
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.enter(State::Stopped, &mut self.consumers);
        askers
            .into_iter()
            .for_each(|asker| asker.reply(Completion { late: late.clone(), output_bytes: 0 }));
        if recording.status.ending().is_some() {
            self.write_the_rest(id);
        }
    }

    fn remove_if_done(&mut self, id: u32) {
        let is_done =
            |it: &Recording| it.status.state() == State::Terminating && it.outputs.is_finished();
        if !self.recordings.get(&id).is_some_and(is_done) {
            return;
        }
        let Some(mut recording) = self.recordings.remove(&id) else { return };
        recording.enter(State::Terminated, &mut self.consumers);
        recording.announce_end(&self.providers, &mut self.consumers);
    }
}
