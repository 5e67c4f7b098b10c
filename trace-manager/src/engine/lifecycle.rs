//! A recording's way from its start to its end. [`State`] has the diagram.

use super::recording::{Progress, Recording, Saving};
use super::rounds::{Awaited, Party, Purpose, Round};
use super::{Asker, Engine, Input};
use crate::protocol::{Cause, Completion, Ending, Event, FailureKind, State, Trigger};
use fxtrace::__manager::boottime_ns;
use fxtrace_format::control::SourceStep;
use fxtrace_format::conventions::{self, Origin};
use fxtrace_format::record::{Argument, Value};
use fxtrace_forwarder::{Output, OutputError, Ring, Sink, SinkEvent, SinkReport, Snapshot, Store};
use std::io;
use std::time::{Duration, SystemTime};

/// Where and when a trace that starts now is recorded.
pub(super) fn origin() -> Origin {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (boottime_ns, realtime_ns) = (boottime_ns(), since_epoch.as_nanos() as u64);
    Origin {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boottime_ns,
        realtime_ns,
    }
}

impl Engine {
    pub(super) fn recordings_where(&self, holds: impl Fn(&Recording) -> bool) -> Vec<u32> {
        self.recordings
            .values()
            .filter(|recording| holds(recording))
            .map(|recording| recording.id)
            .collect()
    }

    pub(super) fn start_sink(&self, recording: u32) -> io::Result<Sink> {
        let inbox = self.inbox.clone();
        Sink::start(move |event| inbox.send(Input::Sink { recording, event }))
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
        self.consumers.tell(Some(recording.owner), |_| false, &event);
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
            let is_active = recording.is_live() || recording.state == State::Stopping;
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
    fn collect(&mut self, id: u32, occasion: &str) {
        for provider in self.members(id) {
            if self.providers.get(&provider).is_some_and(|provider| provider.has_exited()) {
                self.note_gone(provider);
                self.remove_provider(provider);
            }
            if !self.read_fully(provider)
                && let Some(recording) = self.recordings.get_mut(&id)
            {
                recording.note_unread(&self.providers[&provider], occasion);
            }
        }
        self.recordings.entry(id).and_modify(|recording| _ = recording.read_feed(true));
        self.announce_notices(id);
    }

    fn finish_flush(&mut self, id: u32, asker: Asker, late: Vec<String>) {
        self.collect(id, "flush");
        let barrier = self.serial();
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.recorder.flush(false);
        match recording
            .recorder
            .sink()
            .filter(|_| recording.outputs > 0 && recording.state != State::Terminating)
        {
            Some(sink) => {
                sink.barrier(barrier);
                recording.flushes.push((barrier, asker, late));
            }
            None => asker.reply(Completion { late, output_bytes: 0 }),
        }
    }

    fn finish_stop(&mut self, id: u32, askers: Vec<Asker>, late: Vec<String>) {
        self.collect(id, "stop");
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

    fn save_snapshot(
        &mut self,
        id: u32,
        asker: Asker,
        output: Output,
        causes: &[Cause],
        late: Vec<String>,
    ) {
        self.collect(id, "snapshot");
        let (snapshot_id, inbox) = (self.serial(), self.inbox.clone());
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        let Store::Ring(ring) = recording.recorder.store() else { return };
        let snapshot = marked(ring, causes);
        if let Some(latest_ns) = causes.iter().map(|cause| cause.time_ns).max() {
            recording.unsaved_causes.retain(|cause| cause.time_ns > latest_ns);
        }
        match Sink::start(move |event| {
            inbox.send(Input::SnapshotWritten { recording: id, snapshot: snapshot_id, event })
        }) {
            Ok(sink) => {
                write_snapshot(&sink, output, snapshot);
                recording.snapshots.push(Saving {
                    id: snapshot_id,
                    sink,
                    asker,
                    late,
                    progress: Progress::new(),
                });
            }
            Err(error) => asker.fail(FailureKind::Output.because(error)),
        }
    }

    fn write_the_rest(&mut self, id: u32) {
        let output =
            self.recordings.get_mut(&id).and_then(|recording| recording.final_output.take());
        let sink = output.is_some().then(|| self.start_sink(id));
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        recording.enter(State::Terminating, &mut self.consumers);
        match (recording.recorder.store(), sink.zip(output)) {
            (Store::Stream(stream), _) if recording.outputs > 0 => stream.sink().finish(),
            (Store::Ring(ring), Some((Ok(sink), output))) => {
                write_snapshot(
                    recording.final_sink.insert(sink),
                    output,
                    marked(ring, &recording.unsaved_causes),
                );
            }
            (_, unwritten) => {
                if let Some((Err(error), _)) = unwritten {
                    recording.ending = Some(Ending::WriteError { message: error.to_string() });
                }
                recording.report =
                    Some(SinkReport { written_bytes: 0, unwritten_bytes: 0, error: None });
            }
        }
    }

    pub(super) fn hear_sink(&mut self, id: u32, event: SinkEvent) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        match event {
            // Being woken is enough.
            SinkEvent::CaughtUp => {}
            // The first output is the owner's to bring unasked.
            SinkEvent::WantsOutput
                if recording.sink().is_none_or(|sink| sink.written_bytes() == 0) => {}
            SinkEvent::WantsOutput => self.consumers.tell(
                Some(recording.owner),
                |_| false,
                &Event::OutputWanted { recording: id },
            ),
            SinkEvent::Reached { barrier, output_bytes } => {
                for (_, asker, late) in
                    recording.flushes.extract_if(.., |(awaited, ..)| *awaited == barrier)
                {
                    asker.reply(Completion { late, output_bytes });
                }
            }
            SinkEvent::Finished(report) => {
                let ending = report.error.as_ref().map(|error| match error {
                    OutputError::ReceiverGone => Ending::ReceiverGone,
                    OutputError::DiskAlmostFull => Ending::DiskAlmostFull,
                    other => Ending::WriteError { message: other.to_string() },
                });
                recording.report = Some(report);
                if let Some(ending) = ending {
                    recording.ending = Some(ending.clone());
                    self.terminate(id, ending);
                }
            }
        }
    }

    pub(super) fn hear_snapshot(&mut self, id: u32, snapshot: u64, event: SinkEvent) {
        let (Some(recording), SinkEvent::Finished(report)) = (self.recordings.get_mut(&id), event)
        else {
            return;
        };
        for Saving { asker, late, .. } in
            recording.snapshots.extract_if(.., |saving| saving.id == snapshot)
        {
            match &report.error {
                // A line of JSON in the middle of a trace would help nobody.
                Some(error) if !asker.becomes_output => {
                    asker.fail(FailureKind::Output.because(error))
                }
                _ => asker.reply(Completion { late, output_bytes: report.written_bytes }),
            }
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

fn write_snapshot(sink: &Sink, output: Output, snapshot: Snapshot) {
    sink.add_output(output);
    sink.write_snapshot(snapshot);
    sink.finish();
}

fn marked(ring: &Ring, causes: &[Cause]) -> Snapshot {
    let mut snapshot = ring.snapshot(origin());
    causes.iter().for_each(|cause| mark(&mut snapshot, cause));
    snapshot
}

fn mark(snapshot: &mut Snapshot, cause: &Cause) {
    let trigger = cause.trigger.to_string();
    let mut arguments =
        vec![Argument::new(conventions::CAUSE_ARGUMENT, Value::String(trigger.as_str().into()))];
    if let (Trigger::Span { name, .. }, Some(begin_ns)) = (&cause.trigger, cause.begin_ns) {
        arguments.push(Argument::new(
            conventions::TRIGGER_SPAN_ARGUMENT,
            Value::String(name.as_str().into()),
        ));
        arguments.push(Argument::new(conventions::TRIGGER_BEGIN_ARGUMENT, Value::U64(begin_ns)));
    }
    // A consumer states the cause, and Perfetto takes neither number at its full width.
    let pid = cause.pid.min(2 * u64::from(conventions::MAX_TASK_ID));
    let time_ns = cause.time_ns.min(i64::MAX as u64);
    snapshot.note(pid, time_ns, conventions::TRIGGER, &arguments);
}
