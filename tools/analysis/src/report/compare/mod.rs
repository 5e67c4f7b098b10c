//! What changed between two traces: each span's median and tail, and each function's weight.

mod profiles;
mod quantiles;
mod spans;

pub use profiles::{FunctionChange, ProfileChange, Weights};
pub use quantiles::{MIN_INSTANCES, Verdict};
pub use spans::Change;

use super::contents::{Report, no_such_span};
use super::contrast::Contrast;
use crate::error::{Error, Result};
use serde::Serialize;

/// Two traces, side by side.
#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    /// The change of each row of spans, worst first.
    pub changes: Vec<Change<'a>>,
    /// The change of each profile that both traces have.
    pub profiles: Vec<ProfileChange<'a>>,
    /// For the caller to fill in: what sets the slow instances of [`Self::worst_tail`] apart.
    pub contrast: Option<Contrast>,
    /// A smaller change counts as none.
    pub limit_percent: f64,
    /// How many of the `judged` are [`Verdict::Slower`].
    pub slower: usize,
    /// How many rows of spans have enough instances in both traces. Where neither trace has spans,
    /// how many profiles have enough samples.
    #[serde(skip)]
    pub judged: usize,
}

impl<'a> Comparison<'a> {
    /// Compares everything, or the spans of `only` one name.
    pub fn new(
        new: &'a Report,
        baseline: &'a Report,
        limit_percent: f64,
        only: Option<&str>,
    ) -> Result<Self> {
        let mut changes = spans::changes(new, baseline, limit_percent);
        let mut profiles = profiles::changes(new, baseline, limit_percent);
        if let Some(name) = only {
            changes.retain(|change| change.is_called(name));
            profiles.clear();
            if changes.is_empty() {
                return Err(no_such_span(name, &new.trace.scan.name, &new.spans));
            }
        }
        if changes.is_empty() && profiles.is_empty() {
            return Err(Error::Refused(format!(
                "nothing could be compared: {} and {} have no spans, and no profile in common",
                new.trace.scan.name, baseline.trace.scan.name
            )));
        }
        // A profile's total grows with the length of a recording, so spans are the better judge.
        let verdicts: Vec<_> = match changes.is_empty() {
            true => profiles.iter().map(|profile| profile.verdict).collect(),
            false => changes.iter().map(|change| change.verdict).collect(),
        };
        let slower = verdicts.iter().filter(|verdict| **verdict == Verdict::Slower).count();
        let judged = verdicts.iter().filter(|verdict| **verdict <= Verdict::Same).count();
        Ok(Self { changes, profiles, contrast: None, limit_percent, slower, judged })
    }

    /// The name of the span whose tail grew by the most time, if any clearly grew.
    pub fn worst_tail(&self) -> Option<&'a str> {
        let slower = self.changes.iter().filter(|change| change.p99_verdict == Verdict::Slower);
        let growth_ns = |change: &&Change| Some(change.new?.p99_ns - change.baseline?.p99_ns);
        slower.max_by_key(growth_ns).map(|change| change.name)
    }
}
