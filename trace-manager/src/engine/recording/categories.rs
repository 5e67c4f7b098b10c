//! The categories that a recording's providers had, and the patterns that none of them matched.

use fxtrace_format::categories::{CategoryFilter, Pattern};
use fxtrace_forwarder::Names;
use std::collections::BTreeSet;

const MAX_KNOWN: usize = 4096;

#[derive(Clone)]
pub(super) struct CategoryLog {
    filter: CategoryFilter,
    /// For each of the filter's patterns.
    has_matched: Vec<bool>,
    known: BTreeSet<String>,
}

impl CategoryLog {
    pub fn new(filter: CategoryFilter) -> Self {
        // A bare star cannot be a typo.
        let has_matched = filter.patterns().map(|pattern| pattern.text == "*").collect();
        Self { filter, has_matched, known: BTreeSet::new() }
    }

    pub fn add(&mut self, names: &Names) {
        let provider = names.provider().name.as_bytes();
        for (pattern, has_matched) in self.filter.patterns().zip(&mut self.has_matched) {
            *has_matched = *has_matched
                || names.program_categories().any(|it| pattern.matches(provider, it.text));
        }
        for category in names.program_categories() {
            if self.known.len() < MAX_KNOWN {
                self.known.insert(String::from_utf8_lossy(category.text).into_owned());
            }
        }
    }

    pub fn known(&self) -> Vec<String> {
        self.known.iter().cloned().collect()
    }

    pub fn unmatched(&self) -> Vec<String> {
        let as_typed = |it: Pattern| format!("{}{}", if it.excludes { "-" } else { "" }, it.text);
        let patterns = self.filter.patterns().zip(&self.has_matched);
        patterns.filter(|(_, has_matched)| !**has_matched).map(|(it, _)| as_typed(it)).collect()
    }
}
