//! What the user asked for.

use crate::destination::Destination;
use crate::on_file::FileCommand;
use fxtrace_manager::Config;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// What to record, and where to.
pub struct Plan {
    /// What the manager is asked for.
    pub config: Config,
    /// What to profile, if anything.
    pub profiler: Option<fxtrace_profiler::Options>,
    /// Where the trace goes. Rotated files and triggered snapshots get this name with a number.
    pub destination: Destination,
    /// Where to save the summary as JSON.
    pub summary_file: Option<PathBuf>,
    /// The command to launch and record. If empty, programs that are already running are recorded.
    pub command: Vec<OsString>,
    /// How long to record.
    pub duration: Option<Duration>,
    /// Whether the command is left alone when the recording's time is up.
    pub keep_running: bool,
    /// How many numbered files to keep.
    pub keep: Option<usize>,
    /// What to run on each finished file.
    pub on_file: Option<FileCommand>,
    /// How long to record after a trigger before saving, if not the default for its kind.
    pub after: Option<Duration>,
    /// Whether the first trigger ends the recording.
    pub stops_on_trigger: bool,
    /// Whether nobody is at a terminal: the command gets no input or output, and is not waited for.
    pub is_background: bool,
}
