//! Turns fired triggers into numbered snapshots.

use super::SessionError;
use super::destination::NumberedFiles;
use crate::Recording;
use crate::protocol::Cause;
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::Instant;

/// Triggers that follow the first this closely are in its snapshot.
const BURST: Duration = Duration::from_millis(50);
/// Snapshots are at least this far apart, and each covers every trigger since the last.
const SPACING: Duration = Duration::from_secs(1);
const MAX_CAUSES: usize = 16;

pub(super) struct Triggers {
    pub files: NumberedFiles,
    after: Duration,
    causes: Vec<Cause>,
    /// When the next snapshot is to be saved.
    pub due: Option<Instant>,
    earliest: Instant,
}

impl Triggers {
    pub fn new(files: NumberedFiles, after: Duration) -> Self {
        Self { files, after, causes: Vec::new(), due: None, earliest: Instant::now() }
    }

    pub fn fire(&mut self, cause: Cause) {
        let never = Duration::from_secs(u32::MAX.into());
        self.due
            .get_or_insert((Instant::now() + self.after.clamp(BURST, never)).max(self.earliest));
        // A flood of one trigger must not crowd out the mark of another.
        if self.causes.len() < MAX_CAUSES / 2
            || (self.causes.len() < MAX_CAUSES
                && self.causes.iter().all(|it| it.trigger != cause.trigger))
        {
            self.causes.push(cause);
        }
    }

    /// Saves a snapshot marked with the causes so far.
    pub async fn save(
        &mut self,
        recording: &Recording,
    ) -> Result<(PathBuf, Vec<Cause>), SessionError> {
        let causes = std::mem::take(&mut self.causes);
        (self.due, self.earliest) = (None, Instant::now() + SPACING);
        let mut output = self.files.open_next()?;
        recording.snapshot(&output, output.compress, causes.clone()).await?;
        Ok((self.files.keep(&mut output)?, causes))
    }
}
