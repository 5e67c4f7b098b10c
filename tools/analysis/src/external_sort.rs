//! Sorts more records than fit in memory, through a temporary file.

use fxtrace_format::words::{WORD_BYTES, as_bytes};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use zerocopy::IntoBytes;

/// How much is sorted in memory at a time.
const RUN_BYTES: usize = 48 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub type Key = [u64; 3];
/// In the file, each record follows its key and its length.
type Header = [u64; 4];

/// Takes records of any length. Those with equal keys keep their order.
#[derive(Default)]
pub struct Sorter {
    words: Vec<u64>,
    /// Each record's key, and where it starts and ends in `words`.
    index: Vec<(Key, usize, usize)>,
    spilled: Option<BufWriter<File>>,
    /// Where each sorted run is in `spilled`.
    runs: Vec<Range<u64>>,
}

impl Sorter {
    /// Adds the record that `write` appends.
    #[inline]
    pub fn push(&mut self, key: Key, write: impl FnOnce(&mut Vec<u64>)) {
        let start = self.words.len();
        write(&mut self.words);
        self.index.push((key, start, self.words.len()));
    }

    /// To be called often: moves the records to the file if they are many.
    pub fn drain(&mut self) -> io::Result<()> {
        if self.held_bytes() >= RUN_BYTES { self.spill() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        self.spill()?;
        let mut sorted = Sorted::default();
        let Some(spilled) = self.spilled else { return Ok(sorted) };
        let file = Rc::new(spilled.into_inner()?);
        for (number, rest) in self.runs.into_iter().enumerate() {
            sorted.total_bytes = rest.end;
            sorted.runs.push(BufReader::with_capacity(BUFFER_BYTES, Run(file.clone(), rest)));
            sorted.read_header(number)?;
        }
        Ok(sorted)
    }

    fn held_bytes(&self) -> usize {
        self.words.len() * WORD_BYTES + self.index.len() * size_of::<Header>()
    }

    fn spill(&mut self) -> io::Result<()> {
        if self.index.is_empty() {
            return Ok(());
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.held_bytes() as u64);
        let file = match &mut self.spilled {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?)),
        };
        self.index.sort_unstable();
        for ([first, second, third], start, end) in self.index.drain(..) {
            file.write_all(as_bytes(&[first, second, third, (end - start) as u64]))?;
            file.write_all(as_bytes(&self.words[start..end]))?;
        }
        self.words.clear();
        Ok(())
    }
}

/// The records, by rising key.
#[derive(Default)]
pub struct Sorted {
    runs: Vec<BufReader<Run>>,
    /// The key, run and length of each run's next record.
    heads: BinaryHeap<Reverse<(Key, usize, u64)>>,
    record: Vec<u64>,
    done_bytes: u64,
    total_bytes: u64,
}

impl Sorted {
    pub fn next_record(&mut self) -> io::Result<Option<(Key, &[u64])>> {
        let Some(Reverse((key, run, length))) = self.heads.pop() else { return Ok(None) };
        self.record.resize(length as usize, 0);
        self.runs[run].read_exact(self.record.as_mut_bytes())?;
        self.done_bytes += (size_of::<Header>() + self.record.len() * WORD_BYTES) as u64;
        self.read_header(run)?;
        Ok(Some((key, &self.record)))
    }

    /// Tells `show` how many of all bytes have been read, if a mebibyte has been since `shown`.
    pub fn show_progress(&self, shown: &mut u64, show: impl FnOnce(u64, u64)) {
        if self.done_bytes - *shown > 1 << 20 || self.done_bytes == self.total_bytes {
            *shown = self.done_bytes;
            show(self.done_bytes, self.total_bytes);
        }
    }

    fn read_header(&mut self, run: usize) -> io::Result<()> {
        if !self.runs[run].fill_buf()?.is_empty() {
            let mut header = Header::default();
            self.runs[run].read_exact(header.as_mut_bytes())?;
            let [key @ .., length] = header;
            self.heads.push(Reverse((key, run, length)));
        }
        Ok(())
    }
}

/// The unread part of one run in the file that all share.
struct Run(Rc<File>, Range<u64>);

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let wanted = (rest.end - rest.start).min(buffer.len() as u64) as usize;
        file.read_at(&mut buffer[..wanted], rest.start).inspect(|count| rest.start += *count as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_merged_and_ties_keep_their_order() {
        let records =
            (0..1000).map(|number| ([number * 7 % 13, 0, 0], vec![number; number as usize % 4]));
        let (mut sorter, mut expected): (_, Vec<_>) = (Sorter::default(), records.collect());
        for run in expected.chunks(300) {
            run.iter().for_each(|(key, record)| sorter.push(*key, |words| words.extend(record)));
            sorter.spill().unwrap();
        }
        expected.sort_by_key(|(key, _)| *key);
        let mut sorted = sorter.finish().unwrap();
        let next = || sorted.next_record().unwrap().map(|(key, record)| (key, record.to_vec()));
        assert_eq!(Vec::from_iter(std::iter::from_fn(next)), expected);
    }
}
