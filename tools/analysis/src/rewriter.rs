//! Feeds a [`TraceWriter`] from another trace, and drains it into an [`Output`].

use crate::error::Result;
use crate::events;
use crate::output::Output;
use crate::processes::Process;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Completeness, HOST_ARGUMENT, HOST_SEPARATOR, Origin};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Argument, Arguments, Event, KernelObject, Record, ThreadRef, Value};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::Sample;

const DRAIN_BYTES: usize = 128 << 10;

/// What `cut` or `merge` wrote.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    /// Events.
    pub events: u64,
    /// Samples, of every kind.
    pub samples: u64,
    /// Bytes, before compression.
    pub bytes: u64,
    /// Records that were left out because they would break Perfetto.
    pub refused: u64,
}

pub(crate) struct Rewriter {
    pub writer: TraceWriter,
    output: Output,
    written: Written,
}

impl Rewriter {
    pub fn new(origin: Option<&Origin>, output: Output) -> Self {
        Self { writer: TraceWriter::new(origin), output, written: Written::default() }
    }

    /// Leaves out what says whether the input is complete, since that is not true of the output.
    pub fn record(&mut self, record: &Record, tables: &Tables) {
        if Completeness::from_record(record, tables).is_some() {
            return;
        }
        match self.writer.write(record, tables) {
            Ok(()) => self.written.events += u64::from(matches!(record, Record::Event(_))),
            Err(_) => self.written.refused += 1,
        }
    }

    pub fn event(&mut self, event: &Event, tables: &Tables) {
        self.record(&Record::Event(*event), tables);
    }

    /// Writes the events that [`events::hold`] left in `words`.
    pub fn held(&mut self, words: &[u64]) {
        for event in events::held(words) {
            self.event(&event, &Tables::default());
        }
    }

    pub fn schedule(&mut self, event: ScheduleEvent) {
        self.written.refused += u64::from(self.writer.write_schedule(&event).is_err());
    }

    pub fn sample(&mut self, sample: &Sample) {
        self.writer.write_sample(sample);
        self.written.samples += 1;
    }

    pub fn name_process(&mut self, pid: u64, process: &Process) {
        let Some(host) = &process.host else {
            if !process.name.is_empty() {
                self.writer.name_process(pid, process.name.as_bytes());
            }
            return;
        };
        let name = format!("{}{HOST_SEPARATOR}{host}", process.name);
        let arguments = [Argument::new(HOST_ARGUMENT, Value::String(host.as_str().into()))];
        let (kind, name, arguments) =
            (KernelObject::PROCESS, name.as_str().into(), Arguments::new(&arguments));
        self.record(
            &Record::KernelObject(KernelObject { kind, koid: pid, name, arguments }),
            &Tables::default(),
        );
    }

    /// Counts records that were left out before they got here.
    pub fn count_refused(&mut self, records: u64) {
        self.written.refused += records;
    }

    pub fn drain(&mut self) -> Result<()> {
        match self.writer.pending_bytes() >= DRAIN_BYTES {
            true => self.output.with(|output| self.writer.flush_to(output)),
            false => Ok(()),
        }
    }

    pub fn written(&self) -> Written {
        Written { bytes: self.writer.total_bytes(), ..self.written }
    }

    pub fn finish(mut self) -> Result<Written> {
        self.output.with(|output| self.writer.flush_to(output))?;
        let written = self.written();
        self.output.finish().map(|()| written)
    }
}

/// The time and the thread of a record that is neither an event, a name nor about scheduling.
pub(crate) fn time_and_thread<'a>(
    record: &'a mut Record,
) -> (Option<&'a mut u64>, Option<&'a mut ThreadRef>) {
    match record {
        Record::Log(log) => (Some(&mut log.timestamp), Some(&mut log.thread)),
        Record::Profiler(record) => (Some(&mut record.timestamp), Some(&mut record.thread)),
        Record::UserspaceObject(object) => (None, Some(&mut object.process)),
        Record::LargeBlob(blob) => {
            blob.metadata.as_mut().map(|about| (&mut about.timestamp, &mut about.thread)).unzip()
        }
        _ => (None, None),
    }
}
