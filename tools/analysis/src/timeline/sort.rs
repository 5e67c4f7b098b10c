//! Copies a trace with its events in time order, through temporary files.

use crate::error::{Error, Result};
use crate::events;
use crate::input::Input;
use crate::scan::Visitor;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Event, EventKind, MAGIC, Record, record_words};
use fxtrace_format::stacks::{Kinds, Sample};
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use fxtrace_format::{Reader, TraceWriter};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const RUN_WORDS: usize = (48 << 20) / WORD_BYTES;

/// By time. Complete events that start together go longest first, and other ties keep file order.
type Key = (u64, u64);

fn key(event: &Event, tables: &Tables) -> Key {
    let rank = if event.kind == EventKind::Complete { !tables.nanos(event.detail) } else { 0 };
    (tables.nanos(event.timestamp), rank)
}

/// The copy, which has every other record first, and how many records the writer refused.
pub fn sorted(input: &mut Input) -> Result<(Input, u64)> {
    let temporary = || tempfile::tempfile().map(BufWriter::new).map_err(Error::Temporary);
    let mut sorter = Sorter {
        writer: TraceWriter::new(None),
        copy: temporary()?,
        words: Vec::new(),
        index: Vec::new(),
        spilled: temporary()?,
        runs: Vec::new(),
        refused: 0,
    };
    input.scan(&mut sorter)?;
    let refused = sorter.refused;
    let copy = sorter.finish(input).map_err(Error::Temporary)?;
    Ok((input.with_contents(copy), refused))
}

struct Sorter {
    writer: TraceWriter,
    copy: BufWriter<File>,
    words: Vec<u64>,
    /// The events in `words`.
    index: Vec<(Key, usize)>,
    /// Sorted runs, each a trace of its own.
    spilled: BufWriter<File>,
    runs: Vec<Range<u64>>,
    refused: u64,
}

impl Sorter {
    fn spill(&mut self) -> io::Result<()> {
        self.index.sort_unstable();
        self.spilled.write_all(as_bytes(&[MAGIC]))?;
        for (_, at) in self.index.drain(..) {
            self.spilled.write_all(as_bytes(&self.words[at..][..record_words(self.words[at])]))?;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + ((1 + self.words.len()) * WORD_BYTES) as u64);
        self.words.clear();
        Ok(())
    }

    fn finish(mut self, input: &Input) -> io::Result<File> {
        self.spill()?;
        (self.words, self.index) = Default::default();
        self.writer.flush_to(&mut self.copy)?;
        let spilled = self.spilled.into_inner()?;
        let size = spilled.metadata()?.len();
        let mut runs: Vec<_> =
            self.runs.into_iter().map(|rest| Reader::new(Run(&spilled, rest))).collect();
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            heads.extend(head(run, number, Vec::new())?);
        }
        let (mut done, mut shown) = (0, 0);
        while let Some(Reverse((_, number, words))) = heads.pop() {
            self.copy.write_all(as_bytes(&words))?;
            done += (words.len() * WORD_BYTES) as u64;
            if done - shown > 1 << 20 {
                shown = done;
                input.show_progress(done, size);
            }
            heads.extend(head(&mut runs[number], number, words)?);
        }
        Ok(self.copy.into_inner()?)
    }
}

type Head = Reverse<(Key, usize, Vec<u64>)>;

/// The next event of a run, in the allocation of `words`.
fn head(run: &mut Reader<Run>, number: usize, mut words: Vec<u64>) -> io::Result<Option<Head>> {
    while let Some(entry) = run.next().map_err(io::Error::other)? {
        if let Record::Event(event) = entry.record {
            entry.words.clone_into(&mut words);
            return Ok(Some(Reverse((key(&event, entry.tables), number, words))));
        }
    }
    Ok(None)
}

/// The unread part of one run in the file that all share.
struct Run<'a>(&'a File, Range<u64>);

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let wanted = (rest.end - rest.start).min(buffer.len() as u64) as usize;
        file.read_at(&mut buffer[..wanted], rest.start).inspect(|count| rest.start += *count as u64)
    }
}

impl Visitor for Sorter {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        self.index.push((key(event, tables), self.words.len()));
        events::hold(event, tables, &mut self.words);
    }

    fn record(&mut self, entry: &Entry) {
        self.refused += u64::from(self.writer.write(&entry.record, entry.tables).is_err());
    }

    fn sample(&mut self, sample: Sample) {
        self.writer.write_sample(&sample);
    }

    fn drain(&mut self) -> Result<()> {
        if self.words.len() >= RUN_WORDS {
            self.spill().map_err(Error::Temporary)?;
        }
        self.writer.flush_to(&mut self.copy).map_err(Error::Temporary)
    }
}
