//! Gives a recording's sinks what they are to write.

use super::inbox::{Inbox, Input};
use super::recording::Waiter;
use super::state::Engine;
use crate::protocol::{Cause, Ending, FailureKind, State, Trigger};
use fxtrace_format::conventions::{self, Origin};
use fxtrace_format::record::{Argument, Value};
use fxtrace_forwarder::{Output, Recorder, Sink, SinkReport, Snapshot};
use fxtrace_ipc::clock::trace_time_ns;
use std::io;
use std::time::SystemTime;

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

/// Starts the sink of a recording's own output.
pub(super) fn start_sink(inbox: &Inbox, recording: u32) -> io::Result<Sink> {
    let inbox = inbox.clone();
    Sink::start(move |event| inbox.send(Input::Sink { recording, event }))
}

impl Engine {
    /// Answers `waiter` once the output has what the recording has read.
    pub(super) fn write_out(&mut self, id: u32, waiter: Waiter) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        let is_writing =
            recording.outputs.has_any() && recording.status.state() != State::Terminating;
        match recording.recorder.stream().filter(|_| is_writing) {
            Some(stream) => {
                stream.sink().barrier(waiter.id);
                recording.outputs.await_flush(waiter);
            }
            None => waiter.reply(0),
        }
    }

    pub(super) fn save_snapshot(
        &mut self,
        id: u32,
        waiter: Waiter,
        output: Output,
        causes: &[Cause],
    ) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        let Some(contents) = marked(&mut recording.recorder, causes) else { return };
        let (snapshot, inbox) = (waiter.id, self.inbox.clone());
        let tell =
            move |event| inbox.send(Input::SnapshotWritten { recording: id, snapshot, event });
        match Sink::start(tell) {
            Ok(sink) => {
                write_snapshot(&sink, output, contents);
                recording.triggers.note_saved(causes);
                recording.outputs.await_snapshot(waiter, sink);
            }
            Err(error) => waiter.asker.fail(FailureKind::Output.because(error)),
        }
    }

    /// Has a stream finish its output, or a buffer written to its output.
    pub(super) fn write_the_rest(&mut self, id: u32) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if recording.status.state() == State::Configured {
            recording.recorder.complete(trace_time_ns(), true);
        }
        recording.enter(State::Terminating, &mut self.consumers);
        let outputs = &mut recording.outputs;
        let contents = marked(&mut recording.recorder, recording.triggers.unsaved());
        match (recording.recorder.stream(), outputs.take_final().zip(contents)) {
            (Some(stream), _) if outputs.has_any() => stream.sink().finish(),
            (_, Some((output, contents))) => match start_sink(&self.inbox, id) {
                Ok(sink) => {
                    write_snapshot(&sink, output, contents);
                    outputs.note_writing(sink);
                }
                Err(error) => {
                    recording.status.end_for(Ending::WriteError { message: error.to_string() });
                    outputs.note_finished(SinkReport::default());
                }
            },
            _ => outputs.note_finished(SinkReport::default()),
        }
    }
}

fn write_snapshot(sink: &Sink, output: Output, snapshot: Snapshot) {
    sink.add_output(output);
    sink.write_snapshot(snapshot);
    sink.finish();
}

/// A buffer's contents, with an instant for each cause.
fn marked(recorder: &mut Recorder, causes: &[Cause]) -> Option<Snapshot> {
    let mut snapshot = recorder.snapshot(origin())?;
    for cause in causes {
        // A consumer states the cause, and Perfetto takes neither number at its full width.
        let time_ns = cause.time_ns.min(i64::MAX as u64);
        let pid = recorder.trace_pid(cause.pid.min(conventions::ids::MAX_PID.into()), time_ns);
        mark(&mut snapshot, &Cause { pid, time_ns, ..cause.clone() });
    }
    Some(snapshot)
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
    snapshot.note(cause.pid, cause.time_ns, conventions::TRIGGER, &arguments);
}
