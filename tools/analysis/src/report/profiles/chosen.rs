//! Sums up a profile that was asked for by name. It is the same profile that `convert` writes.

use super::contents::{FunctionSummary, ProfileSummary};
use super::focus::focus;
use super::sums::ProfileSums;
use crate::convert::{Detail, ProfileChoice, build_profile};
use crate::error::Result;
use crate::input::Input;
use crate::timeline::Timeline;

/// Which profile a report is about.
#[derive(Clone, Debug)]
pub struct ProfileQuery {
    /// What it measures.
    pub choice: ProfileChoice,
    /// Whether it has the waits in which a thread only awaits work.
    pub keeps_idle: bool,
    /// The name, or a part of the name, of a function to give the details of.
    pub function: Option<String>,
}

pub fn chosen_profile(
    input: Input,
    query: &ProfileQuery,
    call_rows: usize,
) -> Result<(ProfileSummary, Vec<FunctionSummary>)> {
    let (profile, outline) = build_profile(
        Timeline::new(input),
        Detail::ThreadsAndLines,
        query.choice,
        query.keeps_idle,
    )?;
    let (mut sums, mut numbers, mut stack) =
        (ProfileSums::default(), vec![None; profile.frames.len()], Vec::new());
    for (leaf, own) in profile.leaves() {
        stack.clear();
        stack.extend(profile.functions(leaf).map(|frame| {
            *numbers[frame].get_or_insert_with(|| sums.number(&profile.frames[frame]))
        }));
        stack.reverse();
        sums.add_to_thread(profile.thread(leaf).unwrap_or_default(), own);
        sums.add_stack(profile.path(leaf).last().unwrap_or(0) as u32, &stack, own);
    }
    let process = |frame: u32| profile.frames[frame as usize].function.clone();
    let (mut summary, functions) =
        sums.finish(profile.kind_and_unit(), call_rows, &outline.process_table, process);
    if let Some(name) = &query.function {
        summary.details = focus(&profile, &functions, name)?;
    }
    Ok((summary, functions))
}
