//! What `trace start` leaves in the user's runtime folder, for a `trace stop` that comes after the
//! recording has ended. The manager may have left by then.

use super::await_owner;
use crate::line;
use crate::record::summary;
use fxtrace::__manager::RuntimeDir;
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
    /// The recording's owner, while that has more to say.
    writer: Option<u32>,
    /// Lines for the user.
    pub report: String,
    pub has_failed: bool,
}

impl Receipt {
    /// The last word on the recording called `name`.
    pub fn find(name: &str) -> Option<Self> {
        let read = || {
            let bytes = fs::read(path(name)?).ok()?;
            let receipts = serde_json::Deserializer::from_slice(&bytes).into_iter::<Self>();
            receipts.map_while(Result::ok).last()
        };
        if let Some(writer) = read()?.writer {
            await_owner(writer);
        }
        read()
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
        let report = line(format_args!(
            "the process behind '{name}' was killed or is stuck; it was recording to {destination} from {}, and a buffer's file has .partial added",
            std::env::current_dir().unwrap_or_default().display()
        ));
        Receipt { writer: Some(std::process::id()), report, has_failed: true }.append_to(&file)?;
        Some(Self { name: name.to_owned(), file })
    }

    pub fn close(self, outcome: &Outcome) {
        let cause = match outcome.command {
            Some(CommandEnd::Exited(status)) => format!(" with its command ({status})"),
            Some(CommandEnd::Dismissed) | None => String::new(),
        };
        let report = line(format_args!("'{}' has already ended{cause}", self.name))
            + &summary::of_outcome(outcome);
        Receipt { writer: None, report, has_failed: summary::is_failure(outcome) }
            .append_to(&self.file);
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
