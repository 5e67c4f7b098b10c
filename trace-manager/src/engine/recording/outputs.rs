//! A recording's outputs, the sinks that write to them, and the requests that wait for those sinks.
//!
//! A stream owns its sink, which writes all the time. A buffer gets a sink for each snapshot, and one
//! more at its end.

use super::status::Status;
use crate::engine::consumers::Asker;
use crate::protocol::{Completion, Failure, FailureKind, State};
use fxtrace_forwarder::{Output, Sink, SinkReport, Stream};
use std::time::{Duration, Instant};

/// Providers stop waiting for an output that has taken nothing for this long.
const STALL: Duration = Duration::from_secs(1);
/// An output that nobody waits for is given up after this long without progress.
const UNATTENDED_STALL: Duration = Duration::from_secs(5);

/// When a sink was last seen to write anything, or to have nothing to write.
#[derive(Default)]
struct Progress(Option<(u64, Instant)>);

impl Progress {
    /// Returns how long the sink has been stalled.
    fn update(&mut self, written_bytes: u64, has_work: bool) -> Duration {
        self.0.take_if(|(bytes, _)| *bytes != written_bytes || !has_work);
        self.0.get_or_insert_with(|| (written_bytes, Instant::now())).1.elapsed()
    }
}

/// A flush or a snapshot that waits for a sink.
pub(crate) struct Waiter {
    /// The number by which the sink will report on it.
    pub id: u64,
    pub asker: Asker,
    /// The providers that did not confirm in time.
    pub late: Vec<String>,
}

impl Waiter {
    pub fn reply(self, output_bytes: u64) {
        self.asker.reply(Completion { late: self.late, output_bytes });
    }
}

/// How far the writing of the recording's own output has come.
#[derive(Default)]
enum Stage {
    /// A stream is writing, or a buffer has no output yet.
    #[default]
    Open,
    /// A buffer has the output for its end.
    Ready(Box<Output>),
    /// A buffer is being written.
    Writing(Sink),
    Finished(SinkReport),
}

#[derive(Default)]
pub(crate) struct Outputs {
    /// How many outputs the recording has been given.
    count: u64,
    stage: Stage,
    was_replaced: bool,
    progress: Progress,
    is_stalled: bool,
    flushes: Vec<Waiter>,
    snapshots: Vec<(Waiter, Sink, Progress)>,
    terminate_askers: Vec<Asker>,
}

impl Outputs {
    /// A recording has one output, and one more for each rotation.
    pub fn add(&mut self, output: Output, stream: Option<&Stream>) -> Result<(), Failure> {
        if self.count > stream.map_or(0, Stream::rotations) {
            return Err(FailureKind::WrongState.because("the recording already has an output"));
        }
        match (&self.stage, stream) {
            (Stage::Open, Some(stream)) => stream.sink().add_output(output),
            (Stage::Open | Stage::Ready(_), _) => self.stage = Stage::Ready(output.into()),
            _ => return Err(FailureKind::WrongState.because("the recording has ended")),
        }
        self.count += 1;
        Ok(())
    }

    /// Has a buffer written to `output` in place of its own output.
    pub fn replace(&mut self, output: Output) -> Result<(), Failure> {
        if !matches!(self.stage, Stage::Open | Stage::Ready(_)) {
            return Err(FailureKind::WrongState.because("the recording is already being written"));
        }
        (self.stage, self.was_replaced) = (Stage::Ready(output.into()), true);
        Ok(())
    }

    pub fn has_any(&self) -> bool {
        self.count > 0
    }

    /// Takes a buffer's output, to be followed by [`Self::note_writing`] or [`Self::note_finished`].
    pub fn take_final(&mut self) -> Option<Output> {
        match std::mem::take(&mut self.stage) {
            Stage::Ready(output) => return Some(*output),
            other => self.stage = other,
        }
        None
    }

    pub fn note_writing(&mut self, sink: Sink) {
        self.stage = Stage::Writing(sink);
    }

    pub fn note_finished(&mut self, report: SinkReport) {
        self.stage = Stage::Finished(report);
    }

    /// Makes a buffer whose last write has failed ready for another output.
    pub fn reopen(&mut self) {
        self.stage = Stage::Open;
    }

    /// Whether every sink has ended.
    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_)) && self.snapshots.is_empty()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// How many bytes the outputs took, and how many a failed output did not.
    pub fn bytes(&self, stream: Option<&Stream>) -> (u64, u64) {
        match &self.stage {
            Stage::Finished(report) => (report.written_bytes, report.unwritten_bytes),
            Stage::Writing(sink) => (sink.written_bytes(), 0),
            _ => (stream.map_or(0, |stream| stream.sink().written_bytes()), 0),
        }
    }

    pub fn await_flush(&mut self, waiter: Waiter) {
        self.flushes.push(waiter);
    }

    pub fn note_flushed(&mut self, id: u64, output_bytes: u64) {
        self.flushes.extract_if(.., |it| it.id == id).for_each(|it| it.reply(output_bytes));
    }

    pub fn snapshots(&self) -> usize {
        self.snapshots.len()
    }

    pub fn await_snapshot(&mut self, waiter: Waiter, sink: Sink) {
        self.snapshots.push((waiter, sink, Progress::default()));
    }

    pub fn note_snapshot_finished(&mut self, id: u64, report: &SinkReport) {
        for (waiter, ..) in self.snapshots.extract_if(.., |(waiter, ..)| waiter.id == id) {
            match &report.error {
                // A line of JSON in the middle of a trace would help nobody.
                Some(error) if !waiter.asker.becomes_output => {
                    waiter.asker.fail(FailureKind::Output.because(error))
                }
                _ => waiter.reply(report.written_bytes),
            }
        }
    }

    pub fn await_termination(&mut self, asker: Asker) {
        self.terminate_askers.push(asker);
    }

    pub fn take_terminate_askers(&mut self) -> Vec<Asker> {
        std::mem::take(&mut self.terminate_askers)
    }

    pub(super) fn was_replaced(&self) -> bool {
        self.was_replaced
    }

    /// Notices stalled outputs, and gives up on those that nobody waits for.
    pub(super) fn watch(&mut self, stream: Option<&Stream>, status: &Status) {
        let has_work =
            status.state() == State::Terminating || stream.is_some_and(Stream::is_backed_up);
        let sink = match &self.stage {
            Stage::Writing(sink) => Some(sink),
            _ => stream.map(Stream::sink),
        };
        if let Some(sink) = sink {
            let stalled_for = self.progress.update(sink.written_bytes(), has_work);
            self.is_stalled = stalled_for >= STALL;
            if status.is_unattended() && stalled_for >= UNATTENDED_STALL {
                sink.abort();
            }
        }
        for (_, sink, progress) in &mut self.snapshots {
            let stalled_for = progress.update(sink.written_bytes(), true);
            if status.ending().is_some() && stalled_for >= UNATTENDED_STALL {
                sink.abort();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output() -> Output {
        Output::new(std::fs::File::open("/dev/null").unwrap().into(), Default::default())
    }

    #[test]
    fn a_buffer_has_one_output_which_can_be_replaced_until_it_is_written() {
        let mut outputs = Outputs::default();
        assert!(outputs.take_final().is_none());
        outputs.add(output(), None).unwrap();
        assert_eq!(outputs.add(output(), None).unwrap_err().kind, FailureKind::WrongState);
        outputs.replace(output()).unwrap();
        assert!(outputs.was_replaced() && outputs.take_final().is_some() && !outputs.is_finished());
        outputs.note_finished(SinkReport { written_bytes: 8, ..SinkReport::default() });
        assert!(outputs.replace(output()).is_err() && outputs.take_final().is_none());
        assert!(outputs.is_finished() && outputs.bytes(None) == (8, 0));
    }

    #[test]
    fn a_sink_is_stalled_only_while_it_has_work_and_writes_nothing() {
        let earlier = || Progress(Some((8, Instant::now() - STALL)));
        assert!(earlier().update(8, true) >= STALL);
        for (bytes, has_work) in [(16, true), (8, false)] {
            let (mut progress, now) = (earlier(), Instant::now());
            progress.update(bytes, has_work);
            assert!(progress.0.unwrap().1 >= now);
        }
    }
}
