//! When each thread was inside a selected span. All but the latest intervals are in a temporary file.

use crate::error::{Error, Result};
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const BLOCK_INTERVALS: usize = 512;
const BLOCK_BYTES: usize = BLOCK_INTERVALS * 2 * WORD_BYTES;

/// A start and an end.
type Interval = [u64; 2];

#[derive(Default)]
struct ThreadIntervals {
    /// The start of each stored block's first interval, and the block's number in the file.
    blocks: Vec<(u64, u64)>,
    latest: Vec<Interval>,
    /// The block that was read last. A thread's samples come mostly in time order.
    loaded: Option<(u64, Vec<Interval>)>,
}

#[derive(Default)]
pub(super) struct Intervals {
    /// By tid.
    threads: FxHashMap<u64, ThreadIntervals>,
    file: Option<File>,
    stored_blocks: u64,
    failure: Option<io::Error>,
}

impl Intervals {
    /// A thread's intervals must come in time order.
    pub fn add(&mut self, tid: u64, start: u64, end: u64) {
        let thread = self.threads.entry(tid).or_default();
        thread.latest.push([start, end]);
        if thread.latest.len() == BLOCK_INTERVALS {
            let block = std::mem::take(&mut thread.latest);
            thread.blocks.push((block[0][0], self.stored_blocks));
            self.stored_blocks += 1;
            self.failure = self.store(&block).err().or(self.failure.take());
        }
    }

    pub fn has_thread(&self, tid: u64) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn contains(&mut self, tid: u64, time: u64) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        let earlier_blocks = &thread.blocks[..thread.blocks.partition_point(|it| it.0 <= time)];
        let is_late = thread.latest.first().is_some_and(|[start, _]| *start <= time);
        let (Some(&(_, number)), Some(file), false) = (earlier_blocks.last(), &self.file, is_late)
        else {
            return covers(&thread.latest, time);
        };
        if thread.loaded.as_ref().is_none_or(|(loaded, _)| *loaded != number) {
            let block = load(file, number).map_err(|error| self.failure = Some(error));
            thread.loaded = Some((number, block.unwrap_or_default()));
        }
        thread.loaded.as_ref().is_some_and(|(_, block)| covers(block, time))
    }

    /// Fails if the temporary file has failed since the last call.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(Error::Temporary(error)))
    }

    fn store(&mut self, block: &[Interval]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(as_bytes(block.as_flattened()))
    }
}

fn load(file: &File, number: u64) -> io::Result<Vec<Interval>> {
    let mut bytes = [0; BLOCK_BYTES];
    file.read_exact_at(&mut bytes, number * BLOCK_BYTES as u64)?;
    let pairs = bytes.as_chunks::<WORD_BYTES>().0.as_chunks::<2>().0;
    Ok(pairs.iter().map(|pair| pair.map(u64::from_ne_bytes)).collect())
}

fn covers(intervals: &[Interval], time: u64) -> bool {
    let begun = &intervals[..intervals.partition_point(|[start, _]| *start <= time)];
    begun.last().is_some_and(|[_, end]| time < *end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_intervals_are_found_in_any_order() {
        let mut intervals = Intervals::default();
        for at in 1..2000 {
            intervals.add(1, at * 10, at * 10 + 3);
            intervals.add(2, at * 10 + 5, at * 10 + 6);
        }
        for time in (0..21_000).map(|step| step * 7919 % 21_000) {
            let is_within = (10..20_000).contains(&time);
            assert_eq!(intervals.contains(1, time), is_within && time % 10 < 3, "{time}");
            assert_eq!(intervals.contains(2, time), is_within && time % 10 == 5, "{time}");
        }
        intervals.check().unwrap();
    }
}
