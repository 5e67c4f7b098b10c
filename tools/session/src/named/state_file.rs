//! What `trace start` leaves in the user's runtime folder for `trace stop`. Only a recording's owner
//! knows its files, and a stop may come after the recording has ended and the manager has left.

use crate::outcome::Outcome;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

/// The file gets one state when the recording starts, and a second, with the outcome, when it ends.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub owner_pid: u32,
    pub destination: String,
    /// The owner's working folder, to which `destination` may be relative.
    pub folder: PathBuf,
    pub outcome: Option<Outcome>,
}

/// The state file of a running recording, as its owner holds it.
pub struct StateFile {
    state: State,
    file: File,
}

impl StateFile {
    /// `None` if the folder cannot be written, which is no reason not to record.
    pub fn create(name: &str, destination: &str) -> Option<Self> {
        own_folder()?.create().ok()?;
        // A new file, since the last owner of this name may have yet to write its outcome.
        remove(name);
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(path(name)?).ok()?;
        let state = State {
            owner_pid: std::process::id(),
            destination: destination.to_owned(),
            folder: std::env::current_dir().unwrap_or_default(),
            outcome: None,
        };
        let mut state_file = Self { state, file };
        state_file.append().map(|()| state_file)
    }

    pub fn finish(mut self, outcome: Outcome) {
        self.state.outcome = Some(outcome);
        self.append();
    }

    fn append(&mut self) -> Option<()> {
        self.file.write_all(&serde_json::to_vec(&self.state).ok()?).ok()
    }
}

/// The latest state of the recording called `name`.
pub fn read(name: &str) -> Option<State> {
    let bytes = fs::read(path(name)?).ok()?;
    serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok).last()
}

pub fn remove(name: &str) {
    let _ = path(name).map(fs::remove_file);
}

fn own_folder() -> Option<RuntimeDir> {
    RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref()).pop()
}

fn path(name: &str) -> Option<PathBuf> {
    // A recording's name may hold slashes, or be too long for a file's name.
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let folder = own_folder().filter(|folder| folder.check().is_ok())?;
    Some(folder.path().join(format!("state-{:016x}", hasher.finish())))
}
