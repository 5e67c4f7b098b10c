//! One function's callers, callees and source lines.

use super::contents::{FunctionDetail, FunctionSummary, Related, SourceLine};
use super::plumbing::Role;
use crate::convert::Profile;
use crate::error::{Error, Result, nearest};
use crate::functions::file_name;
use fxtrace_format::stacks::Frame;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

/// A name that fits more functions than this gets the heaviest.
const MAX_FUNCTIONS: usize = 20;

/// The details of the `functions` of `profile` that `name` fits best.
pub(super) fn focus(
    profile: &Profile,
    functions: &[FunctionSummary],
    name: &str,
) -> Result<Vec<FunctionDetail>> {
    let mut found = find(functions, name.trim());
    if found.is_empty() {
        let nearest = nearest(name, functions.iter().map(|it| it.short_name.as_str()));
        let kind = functions.first().map_or("", |function| function.kind);
        return Err(Error::Refused(format!(
            "the profile of {kind} has no function `{name}`; the nearest are {nearest}"
        )));
    }
    found.sort_by_key(|function| Reverse(function.total_weight));
    found.truncate(MAX_FUNCTIONS);
    let short = functions.iter().map(|it| (it.function.as_str(), it.short_name.as_str())).collect();
    let roles: Vec<_> = profile.frames.iter().map(Role::of).collect();
    Ok(found.into_iter().map(|function| detail(profile, &roles, function, &short)).collect())
}

/// Tries the whole name, then the end of a path, and then any part.
fn find<'a>(functions: &'a [FunctionSummary], name: &str) -> Vec<&'a FunctionSummary> {
    let lowercase = name.to_lowercase();
    let ends_path = |text: &str| {
        let path = text.split(['<', '(', ' ']).next().unwrap_or(text);
        let path = path.split("::{").next().unwrap_or(path);
        let before = path.strip_suffix(name);
        before.is_some_and(|it| !it.ends_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|text| text == name, &ends_path, &|text| text.to_lowercase().contains(&lowercase)];
    let found = tests.into_iter().map(|fits| -> Vec<_> {
        functions.iter().filter(|it| fits(&it.function) || fits(&it.short_name)).collect()
    });
    found.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
}

/// Weights by key, to which each stack adds only once however often it recurs.
struct Tally<K>(FxHashMap<K, (u64, Option<usize>)>);

impl<K: Hash + Ord> Tally<K> {
    fn add(&mut self, key: K, stack: usize, weight: u64) {
        let (sum, last_stack) = self.0.entry(key).or_default();
        if last_stack.replace(stack) != Some(stack) {
            *sum = sum.saturating_add(weight);
        }
    }

    fn heaviest_first(self) -> impl Iterator<Item = (K, u64)> {
        let mut all: Vec<_> =
            self.0.into_iter().map(|(key, (sum, _))| (Reverse(sum), key)).collect();
        all.sort_unstable();
        all.into_iter().map(|(Reverse(sum), key)| (key, sum))
    }
}

fn detail(
    profile: &Profile,
    roles: &[Role],
    function: &FunctionSummary,
    short_names: &FxHashMap<&str, &str>,
) -> FunctionDetail {
    let is_it = |frame: &Frame| {
        let path = &frame.module.path;
        frame.function == function.function
            && (function.module == *path || function.module.starts_with(file_name(path)))
    };
    let is_it: Vec<_> = profile.frames.iter().map(is_it).collect();
    let name = |frame: usize| profile.frames[frame].function.as_str();
    let [mut callers, mut callees] = [(); 2].map(|()| Tally(FxHashMap::default()));
    let [mut lines, mut own_lines] = [(); 2].map(|()| Tally(FxHashMap::default()));
    for (leaf, own) in profile.leaves() {
        let from_leaf: Vec<_> = profile.functions(leaf).collect();
        for (at, frame) in from_leaf.iter().enumerate().filter(|(_, frame)| is_it[**frame]) {
            let Frame { file, line, .. } = &profile.frames[*frame];
            let mut above = from_leaf[at + 1..].iter();
            let caller =
                above.clone().find(|caller| roles[**caller] > Role::Plumbing).or(above.next());
            caller.into_iter().for_each(|caller| callers.add(name(*caller), leaf, own.weight));
            lines.add((file, *line), leaf, own.weight);
            match at.checked_sub(1) {
                Some(below) => callees.add(name(from_leaf[below]), leaf, own.weight),
                None => own_lines.add((file, *line), leaf, own.weight),
            }
        }
    }
    let related = |tally: Tally<&str>| {
        let related = tally.heaviest_first().map(|(function, weight)| Related {
            function: function.to_owned(),
            short_name: short_names.get(function).unwrap_or(&function).to_string(),
            weight,
        });
        related.collect()
    };
    let lines = lines.heaviest_first().filter(|((file, _), _)| !file.is_empty());
    let lines = lines.map(|(place, total_weight)| SourceLine {
        file: place.0.clone(),
        line: place.1,
        self_weight: own_lines.0.get(&place).map_or(0, |(weight, _)| *weight),
        total_weight,
    });
    FunctionDetail {
        function: function.function.clone(),
        module: function.module.clone(),
        self_weight: function.self_weight,
        total_weight: function.total_weight,
        callers: related(callers),
        callees: related(callees),
        lines: lines.collect(),
    }
}
