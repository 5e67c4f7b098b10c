//! The part of a trace that a command is about.

use fxtrace_format::fields::FieldFilter;
use std::fmt;

/// The part of a trace that a command is about. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Pids, or names of processes.
    pub processes: Vec<String>,
    /// Tids, or names of threads.
    pub threads: Vec<String>,
    /// Takes the spans with these fields, and all that happens inside them or descends from them.
    pub fields: FieldFilter,
}

impl Scope {
    /// Whether this is the whole trace.
    pub fn is_whole(&self) -> bool {
        self.processes.is_empty() && self.threads.is_empty() && self.fields.is_empty()
    }
}

/// Such as `process api, where route=/order`.
impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("process", self.processes.join(" or ")),
            ("thread", self.threads.join(" or ")),
            ("where", self.fields.to_string()),
        ];
        let given = parts.iter().filter(|(_, text)| !text.is_empty());
        let parts: Vec<_> = given.map(|(word, text)| format!("{word} {text}")).collect();
        formatter.write_str(&parts.join(", "))
    }
}
