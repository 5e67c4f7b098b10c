//! The options that narrow `report`, `cut` and `convert`.

use anyhow::Result;
use fxtrace_analysis::{Input, Scope};
use fxtrace_format::fields::FieldFilter;
use std::path::Path;

/// The ids of the options, for a command that requires one of them.
pub const OPTIONS: [&str; 3] = ["process", "thread", "conditions"];

#[derive(clap::Args)]
pub struct ScopeOptions {
    /// Take only these processes, by name or pid
    #[arg(long, visible_alias = "pid", value_name = "LIST", value_delimiter = ',')]
    process: Vec<String>,
    /// Take only these threads, by name or tid
    #[arg(long, visible_alias = "tid", value_name = "LIST", value_delimiter = ',')]
    thread: Vec<String>,
    /// Take only the spans with these fields, and all inside them: route=/order, 'status>=500', trace_id=ID
    #[arg(long = "where", value_name = "CONDITIONS")]
    conditions: Vec<FieldFilter>,
}

impl ScopeOptions {
    /// Opens the part of the trace at `path` that the options ask for.
    pub fn open(&self, path: &Path) -> Result<Input> {
        let (processes, threads) = (self.process.clone(), self.thread.clone());
        let fields = FieldFilter::joined(self.conditions.iter().cloned())?;
        Ok(super::terminal::open(path)?.with_scope(Scope { processes, threads, fields }))
    }

    /// Whether the options ask for one request, by its trace id.
    pub fn names_a_trace(&self) -> bool {
        self.conditions.iter().any(FieldFilter::names_a_trace)
    }
}
