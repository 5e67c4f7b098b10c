//! A trace as the Perfetto UI is to get it.
//!
//! Perfetto puts FXT's async spans on one global track for each name, where no request can be told from
//! another. So the copy has track events in their place, which `lanes` lays out under each process.
//! Every other record stays as it is, without any compression.

mod lanes;
mod packets;
mod part;

pub use part::{Part, SlowSpan, Viewable};

use crate::error::{Error, Result};
use crate::input::Input;
use crate::scan::{Scan, Visitor};
use crate::timeline::Timeline;
use crate::trees::SpanTrees;
use fxtrace_format::reader::Entry;
use fxtrace_format::record::{MAGIC, MAX_RECORD_WORDS, Record};
use fxtrace_format::stacks::Kinds;
use fxtrace_format::words::as_bytes;
use std::fs::File;
use std::io::{self, BufWriter, Write};

/// Writes the copy to a temporary file, which has no name.
pub fn nested_copy(input: Input) -> Result<(File, Scan)> {
    let mut timeline = Timeline::new(input);
    let (trees, survey) = SpanTrees::read(&mut timeline)?;
    let mut copy =
        BufWriter::with_capacity(1 << 18, tempfile::tempfile().map_err(Error::Temporary)?);
    // Ours come first, since a file that was cut short may end in the middle of a packet.
    copy.write_all(as_bytes(&[MAGIC])).map_err(Error::Temporary)?;
    let mut lanes = lanes::Lanes::new(&survey, &mut copy);
    trees.walk(timeline.input(), &mut lanes)?;
    lanes.finish()?;
    let mut copier = Copier { copy, result: Ok(()) };
    let scan = timeline.into_original().0.scan(&mut copier)?;
    Ok((copier.copy.into_inner().map_err(|error| Error::Temporary(error.into()))?, scan))
}

struct Copier {
    copy: BufWriter<File>,
    result: io::Result<()>,
}

impl Visitor for Copier {
    const EVENTS_AS_RECORDS: bool = true;

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn record(&mut self, entry: &Entry) {
        let is_replaced = matches!(entry.record, Record::Event(event) if event.kind.is_async());
        // A longer record would make Perfetto misread those that follow.
        if !is_replaced && entry.words.len() <= MAX_RECORD_WORDS {
            self.result = self.copy.write_all(as_bytes(entry.words));
        }
    }

    fn drain(&mut self) -> Result<()> {
        std::mem::replace(&mut self.result, Ok(())).map_err(Error::Temporary)
    }
}
