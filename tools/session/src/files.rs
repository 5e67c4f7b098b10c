//! The files of one session, and when each gets its name.

use crate::destination::Output;
use crate::error::Error;
use crate::numbered::NumberedFiles;
use crate::outcome::Written;
use crate::plan::Plan;
use fxtrace_manager::BufferingMode;
use fxtrace_manager::protocol::Summary;
use std::path::PathBuf;

pub struct Files {
    is_buffered: bool,
    /// The rotated files of a stream, or the snapshots of a buffer.
    numbered: Option<NumberedFiles>,
    /// A buffer's file, which has no name until the buffer is in it.
    unnamed: Option<Output>,
    named: Vec<PathBuf>,
}

impl Files {
    /// Also opens the first output, which replaces no file yet.
    pub fn open(plan: &Plan) -> Result<(Self, Output), Error> {
        let needs_numbers = plan.config.rotate_bytes.is_some() || !plan.config.triggers.is_empty();
        let base = needs_numbers.then(|| plan.destination.regular_file().ok_or(Error::NeedsFile));
        let files = Self {
            is_buffered: plan.config.mode != BufferingMode::Streaming,
            numbered: base.transpose()?.map(|base| NumberedFiles::new(base, plan.keep)),
            unnamed: None,
            named: Vec::new(),
        };
        let output = match files.rotation() {
            Some(rotation) => rotation.open_next()?,
            None => plan.destination.open()?,
        };
        Ok((files, output))
    }

    pub fn rotation(&self) -> Option<NumberedFiles> {
        self.numbered.clone().filter(|_| !self.is_buffered)
    }

    pub fn snapshots(&self) -> Option<NumberedFiles> {
        self.numbered.clone().filter(|_| self.is_buffered)
    }

    /// Takes an output that the manager has been given. A pipe is closed here, so that its reader
    /// sees the end as soon as the manager closes its own copy.
    pub fn adopt(&mut self, mut output: Output) -> Result<(), Error> {
        match self.rotation() {
            Some(rotation) => drop(rotation.keep(&mut output)?),
            None if self.is_buffered => self.unnamed = output.path().is_some().then_some(output),
            None => self.named.extend(output.keep()?),
        }
        Ok(())
    }

    pub fn take_unnamed(&mut self) -> Option<Output> {
        self.unnamed.take()
    }

    pub fn name(&mut self, mut output: Output) -> Result<(), Error> {
        self.named.extend(output.keep()?);
        Ok(())
    }

    /// Where the trace is, once the recording has ended.
    pub fn written(&self, summary: Option<&Summary>) -> Written {
        let numbered = self.numbered.iter().flat_map(NumberedFiles::kept);
        let files: Vec<_> = numbered.chain(self.named.iter().cloned()).collect();
        match summary.filter(|summary| files.is_empty() && !summary.output_replaced) {
            Some(summary) => Written::Bytes {
                count: summary.written_bytes,
                destination: summary.config.destination.clone(),
            },
            None => Written::Files(files),
        }
    }
}
