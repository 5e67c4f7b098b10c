//! Finds the children and the causes that take longer in slow instances.

use super::both::Both;
use crate::report::explain::{Explanation, Share};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_ROWS: usize = 5;
/// A row accounts for at least this fraction of the difference.
const MIN_FRACTION: u64 = 20;

/// The spans of one name inside an instance.
#[derive(Debug, Serialize)]
pub struct ChildContrast {
    /// Their name.
    pub name: String,
    /// How many there are.
    pub count: Both<f64>,
    /// Their time together.
    pub duration_ns: Both<u64>,
}

/// One cause of an instance's time.
#[derive(Debug, Serialize)]
pub struct CauseContrast {
    /// The time that it takes.
    pub duration_ns: Both<u64>,
    /// Its longest share in a slow instance.
    pub example: Share,
}

pub(super) fn mean(values: impl Iterator<Item = u64>, count: usize) -> u64 {
    (values.map(u128::from).sum::<u128>() / count.max(1) as u128) as u64
}

/// `descendants` has those of all `compared` instances.
pub(super) fn children(
    descendants: Both<Vec<(String, u64)>>,
    compared: Both<usize>,
    whole_ns: Both<u64>,
) -> Vec<ChildContrast> {
    let means_of = |descendants: Vec<(String, u64)>, instances: usize| {
        let mut means = BTreeMap::<String, (f64, u64)>::new();
        for (name, own_ns) in descendants {
            let (count, duration_ns) = means.entry(name).or_default();
            *count += 1.0 / instances as f64;
            *duration_ns = duration_ns.saturating_add(own_ns / instances as u64);
        }
        means
    };
    let means = Both {
        slow: means_of(descendants.slow, compared.slow),
        typical: means_of(descendants.typical, compared.typical),
    };
    let children = means.slow.iter().map(|(name, slow)| {
        let both =
            Both { slow: *slow, typical: means.typical.get(name).copied().unwrap_or_default() };
        ChildContrast {
            name: name.to_string(),
            count: both.map(|it| it.0),
            duration_ns: both.map(|it| it.1),
        }
    });
    largest(children.collect(), |child| child.duration_ns, whole_ns)
}

pub(super) fn causes(explained: Both<Vec<Explanation>>, whole_ns: Both<u64>) -> Vec<CauseContrast> {
    // Threads and sampled functions are left out, since they differ from one instance to the next.
    let key = |share: &Share| {
        let waited_in = share.wait.as_ref().and_then(|wait| wait.detail.function.clone());
        (share.cause, share.link, share.span.clone(), waited_in)
    };
    let (mut causes, mut positions) = (Vec::<CauseContrast>::new(), FxHashMap::default());
    let counts =
        Both { slow: explained.slow.len() as u64, typical: explained.typical.len() as u64 };
    for share in explained.slow.into_iter().flat_map(|it| it.shares) {
        let part_ns = share.duration_ns / counts.slow;
        let at = *positions.entry(key(&share)).or_insert(causes.len());
        match causes.get_mut(at) {
            Some(known) if known.example.duration_ns < share.duration_ns => known.example = share,
            Some(_) => {}
            None => causes.push(CauseContrast { duration_ns: Both::default(), example: share }),
        }
        causes[at].duration_ns.slow += part_ns;
    }
    for share in explained.typical.iter().flat_map(|it| &it.shares) {
        if let Some(at) = positions.get(&key(share)) {
            causes[*at].duration_ns.typical += share.duration_ns / counts.typical;
        }
    }
    largest(causes, |cause| cause.duration_ns, whole_ns)
}

fn largest<T>(mut rows: Vec<T>, time: fn(&T) -> Both<u64>, whole_ns: Both<u64>) -> Vec<T> {
    rows.retain(|row| time(row).excess() > whole_ns.excess() / MIN_FRACTION);
    rows.sort_by_key(|row| Reverse(time(row).excess()));
    rows.truncate(MAX_ROWS);
    rows
}
