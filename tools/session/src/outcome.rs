//! How a session ended. A recording in the background saves this for `trace stop`, so errors are text.

use crate::on_file::Unhandled;
use fxtrace_manager::protocol::{Ending, Summary};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// How a session ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// The manager's last summary, or why there is none.
    pub summary: Result<Summary, String>,
    /// Where the trace is.
    pub written: Written,
    /// `None` if there was no command.
    pub command: Option<CommandEnd>,
    /// The pids and names of the launched processes that are still running.
    pub survivors: Vec<(u32, String)>,
    /// How often the recording went on with a new manager. The summary counts only from the last time.
    pub resumes: u32,
    /// Why the summary is not in the file that the plan names.
    pub summary_file_error: Option<String>,
    /// The files that `--on-file` has not succeeded on.
    #[serde(default)]
    pub unhandled: Unhandled,
}

/// What became of the launched command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandEnd {
    /// The command ended by itself or by the user's signal.
    Exited {
        /// The status as `wait` gives it.
        wait_status: i32,
    },
    /// The recording's time was up, so the command was sent SIGTERM or was left running.
    Dismissed,
}

/// Where a trace is.
#[derive(Clone, Serialize, Deserialize)]
pub enum Written {
    /// In these regular files, oldest first.
    Files(Vec<PathBuf>),
    /// In something that cannot be looked at afterwards, such as a pipe.
    #[allow(missing_docs)]
    Bytes { count: u64, destination: String },
    /// Nowhere. Nobody joined the recording, so the earlier file of this name was left alone.
    Spared(PathBuf),
}

/// Whether any program joined the recording, or the profiler ran: only the profiler writes notes.
pub(crate) fn was_joined(summary: &Summary) -> bool {
    !summary.providers.is_empty() || !summary.notes.is_empty()
}

impl Outcome {
    pub(crate) fn new(summary: Result<Summary, String>, written: Written) -> Self {
        Self {
            summary,
            written,
            command: None,
            survivors: Vec::new(),
            resumes: 0,
            summary_file_error: None,
            unhandled: Unhandled::default(),
        }
    }

    /// Whether the recording ended for a reason that the user did not ask for, or `--on-file` failed.
    pub fn has_failed(&self) -> bool {
        !self.unhandled.failed.is_empty()
            || !self.summary.as_ref().is_ok_and(|summary| {
                matches!(summary.ending, None | Some(Ending::Requested | Ending::MaxSize))
            })
    }
}
