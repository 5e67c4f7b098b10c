//! What `trace start` leaves in the user's runtime folder for `trace stop`. Only a recording's owner
//! knows its files, and a stop may come after the recording has ended and the manager has left.

use crate::record::summary;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::session::{CommandEnd, Outcome};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

/// The file gets one at the start and one at the end.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub owner_pid: u32,
    pub is_final: bool,
    /// How it ended, for a user who did not end it.
    pub ending: String,
    /// The lines that would end `trace record`.
    pub report: String,
    pub has_failed: bool,
}

impl Receipt {
    /// The last word on the recording called `name`.
    pub fn read(name: &str) -> Option<Self> {
        let bytes = fs::read(path(name)?).ok()?;
        serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok).last()
    }

    pub fn remove(name: &str) {
        let _ = path(name).map(fs::remove_file);
    }

    fn append_to(&self, mut file: &File) -> Option<()> {
        file.write_all(&serde_json::to_vec(self).ok()?).ok()
    }
}

/// The receipt of a recording that is running.
pub struct OpenReceipt {
    name: String,
    file: File,
}

impl OpenReceipt {
    /// `None` if the folder cannot be written, which is no reason not to record.
    pub fn create(name: &str, destination: &str) -> Option<Self> {
        own_folder()?.create().ok()?;
        // A new file, since the last owner of this name may have yet to close its receipt.
        Receipt::remove(name);
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(path(name)?).ok()?;
        let ending = format!(
            "the process behind '{name}' was killed or is stuck; it was recording to {destination} from {}, and a buffer's file has .partial added",
            std::env::current_dir().unwrap_or_default().display()
        );
        let (owner_pid, report) = (std::process::id(), String::new());
        Receipt { owner_pid, is_final: false, ending, report, has_failed: true }
            .append_to(&file)?;
        Some(Self { name: name.to_owned(), file })
    }

    pub fn close(self, outcome: &Outcome) {
        let cause = match outcome.command {
            Some(CommandEnd::Exited(status)) => format!(" with its command ({status})"),
            Some(CommandEnd::Dismissed) | None => String::new(),
        };
        let receipt = Receipt {
            owner_pid: std::process::id(),
            is_final: true,
            ending: format!("'{}' has already ended{cause}", self.name),
            report: summary::of_outcome(outcome),
            has_failed: summary::is_failure(outcome),
        };
        receipt.append_to(&self.file);
    }
}

fn own_folder() -> Option<RuntimeDir> {
    RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref()).pop()
}

fn path(name: &str) -> Option<PathBuf> {
    // A name may hold slashes, or be too long for a file's.
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let folder = own_folder().filter(|folder| folder.check().is_ok())?;
    Some(folder.path().join(format!("receipt-{:016x}", hasher.finish())))
}
