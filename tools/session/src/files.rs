//! The files of one session, and when each gets its name.
//!
//! Naming a file replaces any earlier file of that name. So a buffer's file is named once the buffer is
//! in it. A stream's file is named at once, unless that would replace a file before anybody has joined.

use crate::destination::{Destination, Output};
use crate::error::Error;
use crate::link::Gap;
use crate::numbered::NumberedFiles;
use crate::on_file::FileQueue;
use crate::outcome::{Written, was_joined};
use crate::plan::Plan;
use fxtrace_format::file;
use fxtrace_manager::BufferingMode;
use fxtrace_manager::protocol::Summary;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::time::Instant;

const MANAGER_DIED: &str = "the manager died";
const BUFFER_LOST: &str = "the manager died, and took the buffer with it";

pub struct Files {
    is_buffered: bool,
    /// The rotated files of a stream, or the snapshots of a buffer.
    numbered: Option<NumberedFiles>,
    /// The output that has no name yet, or that awaits a buffer.
    unnamed: Option<Output>,
    named: Vec<PathBuf>,
    /// The earlier file that an empty trace has not replaced.
    spared: Option<PathBuf>,
    opened_at: Instant,
    queue: Option<FileQueue>,
}

impl Files {
    /// Also opens the first output, which replaces no file yet.
    pub fn open(plan: &Plan, queue: Option<FileQueue>) -> Result<(Self, Output), Error> {
        let needs_numbers = plan.config.rotate_bytes.is_some() || !plan.config.triggers.is_empty();
        let base = needs_numbers.then(|| plan.destination.regular_file().ok_or(Error::NeedsFile));
        let is_buffered = plan.config.mode != BufferingMode::Streaming;
        let numbered_queue = queue.clone().map(|queue| (queue, !is_buffered));
        let files = Self {
            is_buffered,
            numbered: base
                .transpose()?
                .map(|base| NumberedFiles::new(base, plan.keep, numbered_queue)),
            unnamed: None,
            named: Vec::new(),
            spared: None,
            opened_at: Instant::now(),
            queue,
        };
        let output = match files.rotation() {
            Some(rotation) if rotation.is_in_use() => Err(plan.destination.error(file::in_use())),
            Some(rotation) => rotation.open_next(),
            None => plan.destination.open(),
        };
        Ok((files, output?))
    }

    pub fn rotation(&self) -> Option<NumberedFiles> {
        self.numbered.clone().filter(|_| !self.is_buffered)
    }

    pub fn snapshots(&self) -> Option<NumberedFiles> {
        self.numbered.clone().filter(|_| self.is_buffered)
    }

    /// Takes an output that the manager has been given. A stream's pipe is closed here, so that its reader
    /// sees the end as soon as the manager closes its own copy.
    pub fn adopt(&mut self, mut output: Output, is_joined: bool) -> Result<(), Error> {
        match self.rotation() {
            Some(rotation) => drop(rotation.keep(&mut output)?),
            None if self.is_buffered || (!is_joined && output.would_replace()) => {
                self.unnamed = Some(output)
            }
            None => self.named.extend(output.keep()?),
        }
        Ok(())
    }

    /// Whether a stream's file gets its name when somebody joins.
    pub fn awaits_join(&self) -> bool {
        !self.is_buffered && self.unnamed.is_some()
    }

    /// Says that somebody has joined. A file that has been deleted is left for [`Self::name`] to restore.
    pub fn name_stream(&mut self) -> Result<(), Error> {
        let output = self.unnamed.take_if(|output| !self.is_buffered && !output.is_deleted());
        output.map_or(Ok(()), |mut output| output.keep().map(|path| self.named.extend(path)))
    }

    /// The output for a new manager, and what the last took with it. A trace cannot go on in the middle
    /// of another, so a stream moves to a new file. `None` if there is no way on: for a stream to a pipe,
    /// or under a size limit that the new manager would count from zero.
    pub fn reopen(&mut self, plan: &Plan) -> Result<Option<(Output, Gap)>, Error> {
        let now = Gap { since: Instant::now(), cause: MANAGER_DIED };
        if plan.config.max_bytes.is_some() {
            return Ok(None);
        }
        if let Some(rotation) = self.rotation() {
            return Ok(Some((rotation.open_next()?, now)));
        }
        if let Some(output) = self.unnamed.take() {
            if output.is_deleted() {
                return Err(plan.destination.error(io::ErrorKind::NotFound.into()));
            }
            // At most it holds a stream that nobody had joined, or the first part of a buffer.
            if output.path().is_some() {
                let mut file = output.file()?;
                file.set_len(0).and_then(|()| file.rewind())?;
            }
            let cause = if self.is_buffered { BUFFER_LOST } else { MANAGER_DIED };
            return Ok(Some((output, Gap { since: self.opened_at, cause })));
        }
        let next = self.named.first().map(|first| Destination::NewFile(first.clone()).open());
        Ok(next.transpose()?.map(|output| (output, now)))
    }

    /// The output that has no name yet, if a recording with this `result` has left something in it.
    pub fn take_last(&mut self, result: &Result<Summary, Error>) -> Option<Output> {
        let output = self.unnamed.take()?;
        let is_worth_keeping = match result {
            Ok(summary) if summary.output_replaced || summary.buffer_kept => false,
            Ok(summary) if !was_joined(summary) && output.would_replace() => {
                self.spared = output.path().map(PathBuf::from);
                false
            }
            Ok(summary) => summary.written_bytes > 0,
            // The manager goes on writing after we have left.
            Err(error) => matches!(error, Error::Interrupted),
        };
        is_worth_keeping.then_some(output)
    }

    pub fn name(&mut self, output: Output) -> Result<(), Error> {
        self.named.extend(output.keep_finished()?);
        Ok(())
    }

    /// Gives `--on-file` the files that have no number, once the recording has ended.
    pub fn queue_last(&self) -> Option<FileQueue> {
        let queue = self.queue.clone()?;
        self.named.iter().for_each(|path| queue.add(path, false));
        queue.close();
        Some(queue)
    }

    /// Removes the numbered files past the limit that `--on-file` has let go of.
    pub fn remove_oldest(&self) {
        self.numbered.iter().for_each(NumberedFiles::remove_oldest);
    }

    /// Where the trace is, once the recording has ended.
    pub fn written(&self, summary: Option<&Summary>) -> Written {
        let numbered = self.numbered.iter().flat_map(NumberedFiles::kept);
        let files: Vec<_> = numbered.chain(self.named.iter().cloned()).collect();
        match (summary, &self.spared) {
            _ if !files.is_empty() => Written::Files(files),
            (_, Some(earlier)) => Written::Spared(earlier.clone()),
            (Some(summary), None) if !summary.output_replaced && !summary.buffer_kept => {
                Written::Bytes {
                    count: summary.written_bytes,
                    destination: summary.config.destination.clone(),
                }
            }
            _ => Written::Files(files),
        }
    }
}
