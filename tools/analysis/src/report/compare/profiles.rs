//! Compares two profiles, function by function.

use super::quantiles::{MIN_INSTANCES, Verdict, Z_TWO_SIDED, growth_percent};
use crate::report::contents::Report;
use crate::report::profiles::{FunctionSummary, ProfileSummary};
use crate::stacks::Amount;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// In standard deviations. Of hundreds of functions, a few would pass a lower bar by chance.
const Z_FUNCTION: f64 = 3.5;

/// A weight in both traces.
#[derive(Clone, Copy, Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Weights {
    pub baseline: u64,
    pub new: u64,
}

/// One profile in both traces.
#[derive(Debug, Serialize)]
pub struct ProfileChange<'a> {
    /// The kind of sample.
    pub kind: &'static str,
    /// What the weights count.
    pub unit: &'static str,
    /// What the difference of the whole weights amounts to.
    pub verdict: Verdict,
    /// The whole weights.
    pub weight: Weights,
    /// By the falling size of the change in their own code.
    pub functions: Vec<FunctionChange<'a>>,
}

/// One function in both profiles.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct FunctionChange<'a> {
    pub function: &'a str,
    pub short_name: &'a str,
    pub module: &'a str,
    /// What the difference of the weights in its own code amounts to.
    pub verdict: Verdict,
    pub self_weight: Weights,
    pub total_weight: Weights,
}

pub(super) fn changes<'a>(
    new: &'a Report,
    baseline: &'a Report,
    limit_percent: f64,
) -> Vec<ProfileChange<'a>> {
    let changes = new.profiles.iter().filter_map(|profile| {
        let earlier = baseline.profiles.iter().find(|it| it.kind == profile.kind)?;
        let [from, to] = [earlier, profile]
            .map(|it: &ProfileSummary| Amount { weight: it.weight, samples: it.samples });
        let has_enough = from.samples.min(to.samples) >= MIN_INSTANCES;
        Some(ProfileChange {
            kind: profile.kind,
            unit: profile.unit,
            verdict: if has_enough {
                judge(from, to, limit_percent, Z_TWO_SIDED)
            } else {
                Verdict::TooFew
            },
            weight: Weights { baseline: from.weight, new: to.weight },
            functions: functions([baseline, new], profile.kind, limit_percent),
        })
    });
    changes.collect()
}

fn functions<'a>(
    reports: [&'a Report; 2],
    kind: &str,
    limit_percent: f64,
) -> Vec<FunctionChange<'a>> {
    let sides = reports.map(|report| report.functions.iter().filter(move |it| it.kind == kind));
    // A binary may have been renamed, so it tells functions apart only where a profile has their name twice.
    let mut uses = FxHashMap::<&str, [u32; 2]>::default();
    for (side, functions) in sides.clone().into_iter().enumerate() {
        functions.for_each(|it| uses.entry(&it.function).or_default()[side] += 1);
    }
    let mut pairs = FxHashMap::<_, [Option<&FunctionSummary>; 2]>::default();
    for (side, functions) in sides.into_iter().enumerate() {
        for it in functions {
            let module = uses[&*it.function].iter().any(|uses| *uses > 1).then_some(&it.module);
            pairs.entry((&it.function, module)).or_default()[side] = Some(it);
        }
    }
    let changes = pairs.into_values().filter_map(|pair @ [baseline, new]| {
        let FunctionSummary { function, short_name, module, .. } = new.or(baseline)?;
        let own =
            |it: &FunctionSummary| Amount { weight: it.self_weight, samples: it.self_samples };
        let [from, to] = pair.map(|side| side.map(own).unwrap_or_default());
        let [total_from, total_to] = pair.map(|side| side.map_or(0, |it| it.total_weight));
        Some(FunctionChange {
            function,
            short_name,
            module,
            verdict: judge(from, to, limit_percent, Z_FUNCTION),
            self_weight: Weights { baseline: from.weight, new: to.weight },
            total_weight: Weights { baseline: total_from, new: total_to },
        })
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_unstable_by_key(|it| {
        let sizes = [it.self_weight, it.total_weight].map(|both| both.new.abs_diff(both.baseline));
        (Reverse(sizes), it.function, it.module)
    });
    changes
}

/// A count of samples varies by its square root, and so a weight by that many average samples.
fn judge(baseline: Amount, new: Amount, limit_percent: f64, z: f64) -> Verdict {
    let variance = |it: Amount| (it.weight as f64).powi(2) / it.samples.max(1) as f64;
    let (less, more) = (baseline.weight.min(new.weight), baseline.weight.max(new.weight));
    if growth_percent(less, more) <= limit_percent {
        Verdict::Same
    } else if (more - less) as f64 <= z * (variance(baseline) + variance(new)).sqrt() {
        Verdict::Noisy
    } else if new.weight > baseline.weight {
        Verdict::Slower
    } else {
        Verdict::Faster
    }
}
