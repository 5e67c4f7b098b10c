//! Why a job could not be done. Damage inside a trace is no error: see [`crate::Scan`].

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

/// The result of a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job could not be done.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("cannot read {name}")]
    Read { name: String, source: io::Error },
    #[error("cannot write {name}")]
    Write { name: String, source: io::Error },
    #[error("cannot use a temporary file; TMPDIR names the folder for those")]
    Temporary(#[source] io::Error),
    #[error("{name} is empty")]
    Empty { name: String },
    #[error("{name} is not an FXT trace: {hint}")]
    NotFxt { name: String, hint: &'static str },
    #[error("{name} is a stream, and this needs to read it twice; save it to a file first")]
    ReadOnce { name: String },
    /// The request does not fit the trace.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn writing(path: &Path, source: io::Error) -> Self {
        Self::Write { name: path.display().to_string(), source }
    }
}

/// The first few `items`, for a refusal that says what the trace has instead.
pub(crate) fn listed(items: impl IntoIterator<Item = String>) -> String {
    const MAX_LISTED: usize = 20;
    let mut items: Vec<_> = items.into_iter().take(MAX_LISTED + 1).collect();
    items.iter_mut().skip(MAX_LISTED).for_each(|item| *item = "...".to_owned());
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// The three `names` that are most like a mistyped one.
pub(crate) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    let (typed, names) = (typed.to_lowercase(), names.collect::<BTreeSet<_>>());
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &typed);
    let mut alike: Vec<_> = names.into_iter().map(|name| (likeness(name), name)).collect();
    alike.sort_by(|one, other| other.0.total_cmp(&one.0));
    alike.iter().take(3).map(|(_, name)| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
