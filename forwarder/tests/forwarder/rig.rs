//! A drain, a recorder and a sink that stalls on demand, joined as the manager joins them.

use crate::mock::MockBuffer;
use fxtrace_format::compression::Compression;
use fxtrace_format::conventions::Origin;
use fxtrace_format::writer::Provider;
use fxtrace_forwarder::{
    Calibration, Checker, Counts, Drain, MappedBuffer, Output, Recorder, Ring, Selection, Sink,
    SinkEvent, Store, Stream, StreamLimits, WhenFull,
};
use fxtrace_ipc::clock::Clock;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender, channel};

pub const PID: u64 = 77;
pub const CEILING_BYTES: usize = 16 << 20;
/// Later than any event that a test means to be believed.
const NOW_NS: u64 = 1 << 50;
/// The sink's thread stops at the barrier with this id until it is let through.
const STALL: u64 = 1;
const CAUGHT_UP: u64 = 2;

/// The sizes are small, so that a few events wrap, rotate or overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Streaming,
    Rotating,
    Circular,
    Oneshot,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Streaming, Self::Rotating, Self::Circular, Self::Oneshot];
}

pub struct Rig {
    /// Whether a stalled stream is told to queue events instead of dropping them.
    pub waits: bool,
    recorder: Recorder,
    drain: Drain,
    checker: Checker,
    /// For a buffer's snapshot. A stream owns its sink.
    final_sink: Option<Sink>,
    events: Receiver<SinkEvent>,
    gate: Sender<()>,
    is_stalled: bool,
    files: Vec<File>,
}

/// What a recording left.
pub struct Recorded {
    pub files: Vec<Vec<u8>>,
    pub counts: Counts,
}

impl Rig {
    pub fn new(buffer: &MockBuffer, mode: Mode, categories: &str) -> Self {
        let ((tell, events), (gate, gated)) = (channel(), channel());
        let sink = Sink::start(move |event| {
            let stalls = matches!(event, SinkEvent::Reached { barrier: STALL, .. });
            let _ = tell.send(event);
            let _ = stalls.then(|| gated.recv());
        })
        .unwrap();
        let (store, final_sink) = match mode {
            Mode::Streaming | Mode::Rotating => {
                let rotate_bytes = (mode == Mode::Rotating).then_some(3000);
                let limits = StreamLimits {
                    queue_bytes: 256,
                    ceiling_bytes: CEILING_BYTES,
                    max_bytes: None,
                    rotate_bytes,
                };
                (Store::Stream(Box::new(Stream::new(sink, limits, Origin::default))), None)
            }
            Mode::Circular => {
                (Store::Ring(Box::new(Ring::new(3000, WhenFull::Overwrite))), Some(sink))
            }
            Mode::Oneshot => (Store::Ring(Box::new(Ring::new(3000, WhenFull::Refuse))), Some(sink)),
        };
        let selection =
            Selection { categories: categories.parse().unwrap(), ..Selection::default() };
        let mapping = MappedBuffer::new(buffer.memfd.as_fd()).unwrap();
        let provider = Provider::new(Provider::FIRST_ID, "mock".to_owned(), PID);
        let drain = Drain::new(mapping, provider, Clock::Boottime, Box::new(Some));
        let mut recorder = Recorder::new(1, selection, store);
        recorder.admit(&drain, None, 1);
        recorder.show_in_counts(drain.names().provider());
        let (checker, files) = Default::default();
        Self {
            waits: false,
            recorder,
            drain,
            checker,
            final_sink,
            events,
            gate,
            is_stalled: false,
            files,
        }
    }

    /// Gives the provider one turn. Returns whether that left any of it unread.
    pub fn turn(&mut self) -> bool {
        let (mark, calibration) = (self.drain.mark(), Calibration::new(0, NOW_NS));
        self.drain.read(mark, &mut self.checker, &calibration, |names, drained| {
            self.recorder.take(names, &drained, self.is_stalled && !self.waits);
        })
    }

    pub fn read(&mut self) {
        while self.turn() {}
        self.recorder.flush();
    }

    pub fn count_unread(&mut self) {
        let recorder = &mut self.recorder;
        self.drain.count_unread(&mut self.checker, 9, |names, it| recorder.take(names, &it, false));
    }

    /// Stalls a stream's output, or lets it catch up.
    pub fn set_stalled(&mut self, is_stalled: bool) {
        let Some(sink) =
            self.recorder.stream().map(Stream::sink).filter(|_| is_stalled != self.is_stalled)
        else {
            return;
        };
        if !is_stalled {
            self.gate.send(()).unwrap();
        }
        sink.barrier(if is_stalled { STALL } else { CAUGHT_UP });
        self.is_stalled = is_stalled;
        self.await_sink();
    }

    pub fn finish(mut self) -> Recorded {
        self.read();
        self.recorder.complete(NOW_NS, true);
        self.set_stalled(false);
        if let Some(snapshot) = self.recorder.snapshot(Origin::default()) {
            self.sink().write_snapshot(snapshot);
        }
        self.sink().finish();
        self.await_sink();
        let contents = |mut file: &File| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            bytes
        };
        let counts = self.recorder.counts()[0].counts;
        Recorded { files: self.files.iter().map(contents).collect(), counts }
    }

    fn sink(&self) -> &Sink {
        self.recorder.stream().map(Stream::sink).or(self.final_sink.as_ref()).unwrap()
    }

    /// Supplies outputs until the sink reaches a barrier or its end.
    fn await_sink(&mut self) {
        loop {
            match self.events.recv().unwrap() {
                SinkEvent::WantsOutput { is_first } => {
                    assert_eq!(is_first, self.files.is_empty());
                    let file = memfd_create("trace", MemfdFlags::CLOEXEC).unwrap();
                    self.files.push(file.try_clone().unwrap().into());
                    self.sink().add_output(Output::new(file, Compression::None));
                }
                SinkEvent::Reached { .. } => return,
                SinkEvent::Finished(report) => {
                    return assert!(report.error.is_none(), "{report:?}");
                }
                _ => {}
            }
        }
    }
}
