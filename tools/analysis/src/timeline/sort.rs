//! Copies a trace with its events in time order, through temporary files.

use crate::error::{Error, Result};
use crate::events;
use crate::external_sort::{Key, Sorter};
use crate::input::Input;
use crate::scan::Visitor;
use fxtrace_format::TraceWriter;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Event, EventKind};
use fxtrace_format::stacks::{Kinds, Sample};
use fxtrace_format::words::as_bytes;
use std::fs::File;
use std::io::{self, BufWriter, Write};

/// By time. Complete events that start together go longest first, and other ties keep file order.
fn key(event: &Event, tables: &Tables) -> Key {
    let rank = if event.kind == EventKind::Complete { !tables.nanos(event.detail) } else { 0 };
    [tables.nanos(event.timestamp), rank, 0]
}

/// The copy, which has every other record first, and how many records the writer refused.
pub fn sorted(input: &mut Input) -> Result<(Input, u64)> {
    let mut copier = Copier {
        writer: TraceWriter::new(None),
        copy: tempfile::tempfile().map(BufWriter::new).map_err(Error::Temporary)?,
        events: Sorter::default(),
        refused: 0,
    };
    input.scan(&mut copier)?;
    let refused = copier.refused;
    let copy = copier.finish(input).map_err(Error::Temporary)?;
    Ok((input.with_contents(copy), refused))
}

struct Copier {
    writer: TraceWriter,
    copy: BufWriter<File>,
    events: Sorter,
    refused: u64,
}

impl Copier {
    fn finish(mut self, input: &Input) -> io::Result<File> {
        self.writer.flush_to(&mut self.copy)?;
        let (mut events, mut shown) = (self.events.finish()?, 0);
        while let Some((_, event)) = events.next_record()? {
            self.copy.write_all(as_bytes(event))?;
            events.show_progress(&mut shown, |done, size| input.show_progress(done, size));
        }
        Ok(self.copy.into_inner()?)
    }
}

impl Visitor for Copier {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        self.events.push(key(event, tables), |words| events::hold(event, tables, words));
    }

    fn record(&mut self, entry: &Entry) {
        self.refused += u64::from(self.writer.write(&entry.record, entry.tables).is_err());
    }

    fn sample(&mut self, sample: Sample) {
        self.writer.write_sample(&sample);
    }

    fn drain(&mut self) -> Result<()> {
        self.events.drain().map_err(Error::Temporary)?;
        self.writer.flush_to(&mut self.copy).map_err(Error::Temporary)
    }
}
