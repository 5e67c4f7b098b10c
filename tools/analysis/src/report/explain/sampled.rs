//! Names the code that ran in a share's time.

use super::attribution::ClaimedTime;
use super::entries::State;
use super::explanation::Cause;
use super::index::SpanIndex;
use crate::functions::function_of;
use crate::ranges::length;
use crate::waits::{is_standard_library, is_users};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Frame, Stack};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The function that most of the time's samples are in, and the user's functions that called it, innermost
/// first. There is none unless the thread wanted to run for most of the time.
pub(super) fn main_function(
    index: &SpanIndex,
    time: &ClaimedTime,
) -> Option<(String, Vec<String>)> {
    let claim = time.claim();
    let may_run = matches!(claim.cause, Cause::Computing | Cause::Inside | Cause::WorkerHeld);
    (may_run && claim.wait.is_none()).then_some(())?;
    let (mut stacks, mut busy_ns) = (Vec::new(), 0u64);
    for (claim, range) in &time.parts {
        for (part, state) in index.states_in(claim.thread, range) {
            let samples = index.samples_in(claim.thread, &part);
            busy_ns = busy_ns.saturating_add(match state {
                State::Blocked => continue,
                State::Unknown => {
                    samples.iter().map(|it| it.weight_ns).fold(0, u64::saturating_add)
                }
                _ => length(&part),
            });
            stacks.extend(samples.iter().map(|sample| &sample.stack));
        }
    }
    let mut path = if busy_ns >= time.duration_ns / 2 { main_path(stacks) } else { Vec::new() };
    while path.pop_if(|frame| is_standard_library(frame)).is_some() {}
    let function = function_of(path.pop()?).into_owned();
    let callers = path.into_iter().rev().filter(|frame| is_users(frame));
    Some((function, callers.map(|frame| function_of(frame).into_owned()).collect()))
}

/// Stacks that are cut have no root to line up at. If most are, this gives the path to the user's function
/// that most end in.
fn main_path(stacks: Vec<&Stack>) -> Vec<&Frame> {
    let is_cut = |stack: &Stack| {
        stack.first().is_some_and(|root| root.function.starts_with(CUT_STACK_PREFIX))
    };
    if stacks.iter().filter(|stack| is_cut(stack)).count() * 2 < stacks.len() {
        return common_path(stacks);
    }
    let mut counts = FxHashMap::<_, (usize, &[Arc<Frame>])>::default();
    for stack in stacks.iter().copied() {
        if let Some(own @ 1..) = stack.iter().rposition(|frame| is_users(frame)) {
            counts.entry(function_of(&stack[own])).or_insert((0, &stack[1..=own])).0 += 1;
        }
    }
    let main = counts.into_values().find(|(count, _)| count * 2 > stacks.len());
    main.map(|(_, path)| path.iter().map(|frame| &**frame).collect()).unwrap_or_default()
}

/// The frames, from the root, that most of the stacks share.
fn common_path(mut stacks: Vec<&Stack>) -> Vec<&Frame> {
    let (all, mut path) = (stacks.len(), Vec::new());
    loop {
        let (depth, mut counts) = (path.len(), FxHashMap::<_, (usize, &Frame)>::default());
        for frame in stacks.iter().copied().filter_map(|stack| stack.get(depth)) {
            counts.entry((function_of(frame), &frame.module)).or_insert((0, frame)).0 += 1;
        }
        let Some(((function, module), (_, frame))) =
            counts.into_iter().find(|(_, (count, _))| count * 2 > all)
        else {
            return path;
        };
        let is_same =
            |other: &Arc<Frame>| function_of(other) == function && other.module == *module;
        stacks.retain(|stack| stack.get(depth).is_some_and(is_same));
        path.push(frame);
    }
}
