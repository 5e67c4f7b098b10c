//! What a recording's sinks are given to write, and what they report back.

use super::{Asker, Engine, Input};
use crate::protocol::{Cause, Completion, Ending, Event, FailureKind, State, Trigger};
use fxtrace_format::conventions::{self, Origin};
use fxtrace_format::record::{Argument, Value};
use fxtrace_forwarder::{Output, OutputError, Ring, Sink, SinkEvent, SinkReport, Snapshot, Store};
use fxtrace_ipc::clock::trace_time_ns;
use std::io;
use std::time::{Duration, Instant, SystemTime};

/// A snapshot that is being written.
pub(super) struct Saving {
    pub id: u64,
    pub sink: Sink,
    pub asker: Asker,
    pub late: Vec<String>,
    pub progress: Progress,
}

/// When a sink was last seen to take anything, or to have nothing to take.
pub(super) struct Progress {
    bytes: u64,
    at: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { bytes: 0, at: Instant::now() }
    }

    /// Returns how long it has been stalled.
    pub fn update(&mut self, sink: &Sink, has_work: bool) -> Duration {
        if std::mem::replace(&mut self.bytes, sink.written_bytes()) != self.bytes || !has_work {
            self.at = Instant::now();
        }
        self.at.elapsed()
    }
}

/// Where and when a trace that starts now is recorded.
pub(super) fn origin() -> Origin {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (boottime_ns, realtime_ns) = (trace_time_ns(), since_epoch.as_nanos() as u64);
    Origin {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boottime_ns,
        realtime_ns,
    }
}

impl Engine {
    pub(super) fn start_sink(&self, recording: u32) -> io::Result<Sink> {
        let inbox = self.inbox.clone();
        Sink::start(move |event| inbox.send(Input::Sink { recording, event }))
    }

    pub(super) fn finish_flush(&mut self, id: u32, asker: Asker, late: Vec<String>) {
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

    pub(super) fn save_snapshot(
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

    pub(super) fn write_the_rest(&mut self, id: u32) {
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
            SinkEvent::WantsOutput => {
                recording.tell_owner(&mut self.consumers, Event::OutputWanted { recording: id })
            }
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
