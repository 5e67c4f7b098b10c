//! What a report says of a profile. Its JSON has the same fields.

use crate::processes::Place;
use serde::Serialize;

/// One profile, such as that of the CPU time.
#[derive(Debug, Serialize)]
pub struct ProfileSummary {
    /// The kind of sample, such as `cpu-clock`, or the profile's name, such as `wall`.
    pub kind: &'static str,
    /// What the weights count.
    pub unit: &'static str,
    /// How many samples there are.
    pub samples: u64,
    /// The sum of their weights.
    pub weight: u64,
    /// Heaviest first.
    pub processes: Vec<ProcessWeight>,
    /// Heaviest first.
    pub threads: Vec<ThreadWeight>,
    /// The pruned call tree, in preorder. Its roots are programs.
    pub calls: Vec<Call>,
    /// The functions that were asked for by name, heaviest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<FunctionDetail>,
}

/// The part of a profile that the processes of one name have.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ProcessWeight {
    pub process: String,
    pub pids: Vec<u64>,
    pub samples: u64,
    pub weight: u64,
}

/// One thread's part of a profile.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ThreadWeight {
    #[serde(flatten)]
    pub place: Place,
    pub samples: u64,
    pub weight: u64,
}

/// The samples of one kind in one function.
#[derive(Debug, Serialize)]
pub struct FunctionSummary {
    /// Its name.
    pub function: String,
    /// A shorter name, which no differently named function of the profile has.
    pub short_name: String,
    /// Its binary: the file name, or more if that would be ambiguous.
    pub module: String,
    /// The kind of sample.
    pub kind: &'static str,
    /// The samples in its own code.
    pub self_samples: u64,
    /// The samples with it anywhere on the stack.
    pub total_samples: u64,
    /// The weight of the samples in its own code.
    pub self_weight: u64,
    /// The weight of the samples with it anywhere on the stack.
    pub total_weight: u64,
}

/// A row of a call tree.
#[derive(Debug, Serialize)]
pub struct Call {
    /// How many rows are above it on its way to the root.
    pub depth: usize,
    /// The function's short name, or at depth 0 the program.
    pub name: String,
    /// The weight in it and below it.
    pub total_weight: u64,
    /// The weight in its own code.
    pub self_weight: u64,
    /// How many callers above it are left out because they only lead here.
    pub skipped: usize,
}

/// Where one function is called from, what it calls, and which of its lines are hot.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct FunctionDetail {
    pub function: String,
    pub module: String,
    pub self_weight: u64,
    pub total_weight: u64,
    /// Heaviest first, as are the others. The standard libraries and runtimes are passed over.
    pub callers: Vec<Related>,
    pub callees: Vec<Related>,
    pub lines: Vec<SourceLine>,
}

/// A caller or a callee, with the weight of the stacks that have the call.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Related {
    pub function: String,
    pub short_name: String,
    pub weight: u64,
}

/// One line of a function. Its total has the calls that it makes, inlined or not.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    pub self_weight: u64,
    pub total_weight: u64,
}
