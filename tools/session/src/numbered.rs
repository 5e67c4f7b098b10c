//! The numbered files that rotation and triggers write.

use crate::destination::{Destination, Output};
use crate::error::Error;
use crate::on_file::FileQueue;
use fxtrace_format::file::{self, split_name, with_suffix};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// `out-0001.fxt`, `out-0002.fxt` and so on, for `out.fxt`. Clones share the series.
#[derive(Clone)]
pub struct NumberedFiles(Arc<Mutex<Series>>);

struct Series {
    base: PathBuf,
    last_number: u64,
    keep: Option<usize>,
    kept: VecDeque<PathBuf>,
    /// The queue of `--on-file`, and whether files get their names while they are still growing.
    queue: Option<(FileQueue, bool)>,
}

impl NumberedFiles {
    /// Numbers go on from those of an earlier run, whose files are never replaced or removed.
    pub fn new(base: &Path, keep: Option<usize>, queue: Option<(FileQueue, bool)>) -> Self {
        let (stem, extensions) = split_name(base);
        let number_of = |name: OsString| {
            let digits = name
                .as_bytes()
                .strip_prefix(stem.as_bytes())?
                .strip_prefix(b"-")?
                .strip_suffix(extensions.as_bytes())?;
            str::from_utf8(digits).ok()?.parse::<u32>().ok()
        };
        let entries = fs::read_dir(base.with_file_name(".")).into_iter().flatten().flatten();
        let last_number =
            entries.filter_map(|entry| number_of(entry.file_name())).max().unwrap_or(0).into();
        let series =
            Series { base: base.to_owned(), last_number, keep, kept: VecDeque::new(), queue };
        Self(Arc::new(Mutex::new(series)))
    }

    /// Whether another recording is writing the newest file of the series.
    pub fn is_in_use(&self) -> bool {
        file::open_unfinished(&self.0.lock().unwrap().last_path()).is_some()
    }

    pub fn open_next(&self) -> Result<Output, Error> {
        let mut series = self.0.lock().unwrap();
        series.last_number += 1;
        Destination::NewFile(series.last_path()).open()
    }

    /// Gives `output` its name, and removes the oldest files past the limit.
    pub fn keep(&self, output: &mut Output) -> Result<PathBuf, Error> {
        let path = output.keep()?.unwrap_or_default();
        let mut series = self.0.lock().unwrap();
        series.kept.push_back(path.clone());
        series.queue.iter().for_each(|(queue, is_growing)| queue.add(&path, *is_growing));
        drop(series);
        self.remove_oldest();
        Ok(path)
    }

    /// Removes the oldest files past the limit, apart from those that `--on-file` still needs.
    pub fn remove_oldest(&self) {
        let Series { keep, kept, queue, .. } = &mut *self.0.lock().unwrap();
        let excess = keep.map_or(0, |keep| kept.len().saturating_sub(keep));
        for old in kept.drain(..excess).rev().collect::<Vec<_>>() {
            match queue.as_ref().is_some_and(|(queue, _)| queue.needs(&old)) {
                true => kept.push_front(old),
                false => _ = fs::remove_file(old),
            }
        }
    }

    /// The files that are there now, oldest first.
    pub fn kept(&self) -> Vec<PathBuf> {
        self.0.lock().unwrap().kept.iter().cloned().collect()
    }
}

impl Series {
    fn last_path(&self) -> PathBuf {
        with_suffix(&self.base, &format!("-{:04}", self.last_number))
    }
}
