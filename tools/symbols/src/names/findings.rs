//! What kept code from having names, for the summary.

use std::collections::{BTreeMap, BTreeSet};

/// The most entries in each list.
const MAX_ENTRIES: usize = 1000;

/// What kept code from having names or callers.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The binaries, and other kinds of code, that were sampled and have no symbols.
    pub without_symbols: BTreeSet<String>,
    /// The paths of the files whose debug information could not be read, each with the reason.
    pub unreadable: BTreeMap<String, String>,
    /// Sentences that say how to get the names or callers that a runtime's code lacks.
    pub advice: BTreeSet<&'static str>,
}

impl Findings {
    pub(crate) fn lacks_symbols(&mut self, code: &str) {
        if self.without_symbols.len() < MAX_ENTRIES && !self.without_symbols.contains(code) {
            self.without_symbols.insert(code.to_owned());
        }
    }
}
