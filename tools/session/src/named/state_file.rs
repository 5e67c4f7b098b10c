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

/// A state is appended to the file when the recording starts, resumes and ends.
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
    name: String,
    state: State,
    file: File,
}

impl StateFile {
    /// `None` if the folder cannot be written, which is no reason not to record.
    pub fn create(name: &str, destination: &str) -> Option<Self> {
        own_folder()?.create().ok()?;
        // A new file, since the last owner of this name may have yet to write its outcome.
        remove(name);
        let state = State {
            owner_pid: std::process::id(),
            destination: destination.to_owned(),
            folder: std::env::current_dir().unwrap_or_default(),
            outcome: None,
        };
        let mut state_file = Self { name: name.to_owned(), state, file: create_new(name)? };
        state_file.append().map(|()| state_file)
    }

    /// Notes that the recording has moved on to another file.
    pub fn set_destination(&mut self, destination: &str) {
        self.state.destination = destination.to_owned();
        self.append();
    }

    pub fn finish(mut self, outcome: Outcome) {
        self.state.outcome = Some(outcome);
        self.append();
    }

    fn append(&mut self) -> Option<()> {
        // This succeeds only if the file has been deleted, as it is with the runtime folder.
        if let Some(file) = create_new(&self.name) {
            self.file = file;
        }
        self.file.write_all(&serde_json::to_vec(&self.state).ok()?).ok()
    }
}

fn create_new(name: &str) -> Option<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path(name)?).ok()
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
