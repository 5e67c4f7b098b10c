//! Finds the fields whose values go with being slow.

use super::both::Both;
use crate::report::explain::Explanation;
use fxtrace_format::fields::NAME_FIELD;
use serde::Serialize;
use serde_json::Value as Json;
use std::collections::BTreeSet;

const MAX_FIELDS: usize = 5;
/// In standard deviations. Many values are tried, so a lower bar would often be passed by chance.
const MIN_SCORE: f64 = 3.0;

/// A condition on a field that far more slow instances meet than typical ones.
#[derive(Debug, Serialize)]
pub struct FieldContrast {
    /// As `--where` takes it, such as `route=/order` or `items>=500`.
    pub condition: String,
    /// How many of the compared instances meet it.
    pub instances: Both<usize>,
}

pub(super) fn contrasts(sides: Both<&[Explanation]>) -> Vec<FieldContrast> {
    let keys: BTreeSet<_> = sides.slow.iter().flat_map(|it| it.arguments.keys()).collect();
    let mut found = Vec::new();
    for key in keys {
        let values = sides
            .map(|side| side.iter().filter_map(|it| it.arguments.get(key)).collect::<Vec<_>>());
        let meeting = |condition: String, meets: &dyn Fn(&Json) -> bool| {
            let count = |values: &[&Json]| values.iter().filter(|value| meets(value)).count();
            let instances = Both { slow: count(&values.slow), typical: count(&values.typical) };
            (score(instances, sides.map(<[_]>::len)), FieldContrast { condition, instances })
        };
        let mut equal: Vec<_> = values
            .slow
            .iter()
            .map(|value| {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                meeting(format!("{key}={text}"), &|other| other == *value)
            })
            .collect();
        // A size matters if it is out of the ordinary. A number that is only somewhat higher is mostly an id.
        let highest_typical = values.typical.iter().filter_map(|it| it.as_f64()).reduce(f64::max);
        let is_high = |number: &f64| highest_typical.is_some_and(|high| *number > high.abs() * 2.0);
        let lowest_high =
            values.slow.iter().filter_map(|it| it.as_f64()).filter(is_high).reduce(f64::min);
        let high = lowest_high
            .map(|from| meeting(format!("{key}>={from}"), &|it| it.as_f64() >= Some(from)));
        match high.filter(|high| equal.iter().all(|it| it.0 < high.0)) {
            Some(high) => found.push(high),
            None => found.append(&mut equal),
        }
    }
    found.retain(|(score, field)| *score >= MIN_SCORE && field.instances.slow > 1);
    found.sort_by(|one, other| {
        other.0.total_cmp(&one.0).then_with(|| one.1.condition.cmp(&other.1.condition))
    });
    found.dedup_by(|one, other| one.1.condition == other.1.condition);
    // `otel.name` mostly repeats another field, such as the route.
    let values: Vec<_> = found
        .iter()
        .filter_map(|(_, it)| Some(it.condition.split_once('=')?.1.to_owned()))
        .collect();
    found.retain(|(_, field)| {
        let name = field.condition.strip_prefix(NAME_FIELD).and_then(|rest| rest.strip_prefix('='));
        name.is_none_or(|name| values.iter().filter(|value| *value == name).count() == 1)
    });
    found.into_iter().take(MAX_FIELDS).map(|(_, field)| field).collect()
}

/// By how many standard deviations the share of slow instances exceeds that of typical ones.
fn score(meeting: Both<usize>, all: Both<usize>) -> f64 {
    let (meeting, all) = (meeting.map(|it| it as f64), all.map(|it| it as f64));
    let pooled = (meeting.slow + meeting.typical) / (all.slow + all.typical);
    let variance = pooled * (1.0 - pooled) * (1.0 / all.slow + 1.0 / all.typical);
    (meeting.slow / all.slow - meeting.typical / all.typical) / variance.sqrt().max(f64::EPSILON)
}
