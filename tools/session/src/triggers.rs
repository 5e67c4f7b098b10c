//! Turns fired triggers into numbered snapshots.

use crate::destination::Output;
use crate::error::Error;
use crate::numbered::NumberedFiles;
use fxtrace_manager::Recording;
use fxtrace_manager::protocol::{Cause, Trigger};
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::Instant;

/// Triggers that follow the first this closely are in the same snapshot.
const BURST: Duration = Duration::from_millis(50);
/// A span fires while it is still slow, and only the end of its wait shows who caused that.
const AFTER_SLOW_SPAN: Duration = Duration::from_millis(500);
/// Snapshots are at least this far apart, and each covers every trigger since the last.
const SPACING: Duration = Duration::from_secs(1);

pub struct Triggers {
    files: NumberedFiles,
    after: Option<Duration>,
    causes: Vec<Cause>,
    /// When the next snapshot is to be saved.
    pub due: Option<Instant>,
    earliest: Instant,
}

impl Triggers {
    pub fn new(files: NumberedFiles, after: Option<Duration>) -> Self {
        Self { files, after, causes: Vec::new(), due: None, earliest: Instant::now() }
    }

    pub fn fire(&mut self, cause: Cause) {
        let never = Duration::from_secs(u32::MAX.into());
        let usual = if let Trigger::Span { .. } = cause.trigger { AFTER_SLOW_SPAN } else { BURST };
        let after = self.after.unwrap_or(usual).clamp(BURST, never);
        let due = (Instant::now() + after).max(self.earliest);
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        cause.add_to(&mut self.causes);
    }

    /// Saves a snapshot marked with the causes so far.
    pub async fn save(&mut self, recording: &Recording) -> Result<(PathBuf, Vec<Cause>), Error> {
        let causes = std::mem::take(&mut self.causes);
        (self.due, self.earliest) = (None, Instant::now() + SPACING);
        let mut output = self.files.open_next()?;
        recording.snapshot(&output, output.compress, causes.clone()).await?;
        Ok((self.files.keep(&mut output)?, causes))
    }

    /// Saves a copy of the recording's last file, which the manager has marked with the causes.
    pub fn save_copy(&mut self, last: &Output) -> Result<(PathBuf, Vec<Cause>), Error> {
        let mut output = self.files.open_next()?;
        last.copy_to(&output)?;
        Ok((self.files.keep(&mut output)?, std::mem::take(&mut self.causes)))
    }
}
