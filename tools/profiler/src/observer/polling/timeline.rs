//! Estimates switches from what the scheduler's totals gained between two passes.
//!
//! A thread gets at most one run between two passes. The run's length is the thread's CPU time, so
//! totals come out right. Its place is a guess that agrees with the state seen at each pass.

use crate::source::{Body, Event};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The totals of a running thread lag by up to one tick of the kernel, which is at most this long.
const TICK_NS: i64 = 10_000_000;

/// What a pass found out about a thread that has run, or can.
pub struct Activity {
    pub ids: (u32, u32),
    pub cpu: u16,
    pub running_ns: u64,
    pub queued_ns: u64,
    pub has_slept: bool,
    pub is_runnable: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    Running(u16),
    #[default]
    Runnable,
    Blocked,
}

/// A thread's state as last reported, and the time that its reported states have yet to show.
#[derive(Default)]
struct Shown {
    state: State,
    owed_running_ns: i64,
    owed_queued_ns: u64,
}

struct Run {
    ids: (u32, u32),
    cpu: u16,
    time_ns: Range<u64>,
    /// What the thread does until the run starts.
    is_blocked_before: bool,
    is_runnable: bool,
}

#[derive(Default)]
pub struct Timeline(FxHashMap<u32, Shown>);

impl Timeline {
    /// Notes an event that came from elsewhere, and that sets its thread's state.
    pub fn note(&mut self, event: &Event) {
        let state = match event.body {
            Body::FoundBlocked => State::Blocked,
            Body::Executed(_) => State::Running(event.cpu),
            Body::Exited => {
                self.0.remove(&event.tid);
                return;
            }
            _ => return,
        };
        self.0.entry(event.tid).or_default().state = state;
    }

    /// Adds the switches of one stretch of time. They are in order once sorted by time, stably.
    pub fn lay_out(&mut self, time_ns: Range<u64>, activities: &[Activity], out: &mut Vec<Event>) {
        let mut runs: Vec<_> = activities.iter().map(|it| self.plan(&time_ns, it)).collect();
        runs.sort_by_key(|run| (run.cpu, run.time_ns.start));
        runs.chunk_by_mut(|a, b| a.cpu == b.cpu).for_each(|runs| separate(runs, &time_ns));

        let mut push =
            |time_ns, (pid, tid), cpu, body| out.push(Event { time_ns, pid, tid, cpu, body });
        for run in &runs {
            let left = Body::SwitchedOut { preempted: !run.is_blocked_before };
            match self.0[&run.ids.1].state {
                State::Running(cpu) if cpu == run.cpu && run.time_ns.start == time_ns.start => {}
                State::Running(cpu) => push(time_ns.start, run.ids, cpu, left),
                State::Runnable if run.is_blocked_before => {
                    push(time_ns.start, run.ids, run.cpu, Body::SwitchedIn);
                    push(time_ns.start, run.ids, run.cpu, left);
                }
                State::Runnable | State::Blocked => {}
            }
        }
        for run in &runs {
            let shown = self.0.entry(run.ids.1).or_default();
            shown.owed_running_ns -= (run.time_ns.end - run.time_ns.start).cast_signed();
            push(run.time_ns.start, run.ids, run.cpu, Body::SwitchedIn);
            shown.state = match run.is_runnable {
                true if run.time_ns.end == time_ns.end => State::Running(run.cpu),
                true => State::Runnable,
                false => State::Blocked,
            };
            if shown.state != State::Running(run.cpu) {
                let left = Body::SwitchedOut { preempted: run.is_runnable };
                push(run.time_ns.end, run.ids, run.cpu, left);
            }
        }
    }

    fn plan(&mut self, time_ns: &Range<u64>, activity: &Activity) -> Run {
        let Activity { ids, cpu, has_slept, is_runnable, .. } = *activity;
        let (shown, span_ns) = (self.0.entry(ids.1).or_default(), time_ns.end - time_ns.start);
        let most_ns = span_ns.cast_signed() + 2 * TICK_NS;
        shown.owed_running_ns =
            (shown.owed_running_ns + activity.running_ns.cast_signed()).min(most_ns);
        shown.owed_queued_ns = (shown.owed_queued_ns + activity.queued_ns).min(10 * most_ns as u64);

        let was_blocked = shown.state == State::Blocked;
        let ran_throughout = is_runnable
            && !(was_blocked || has_slept)
            && shown.owed_queued_ns < span_ns / 2
            && shown.owed_running_ns + TICK_NS >= span_ns.cast_signed();
        let run_ns = match ran_throughout {
            true => span_ns,
            false => span_ns.min(shown.owed_running_ns.max(0).cast_unsigned()),
        };
        let rest_ns = span_ns - run_ns;
        let is_blocked_before =
            was_blocked || is_runnable && has_slept && shown.owed_queued_ns < rest_ns;
        let before_ns = match (is_runnable, was_blocked) {
            (true, _) => rest_ns,
            (false, true) => rest_ns / 2,
            (false, false) => rest_ns.min(shown.owed_queued_ns),
        };
        shown.owed_queued_ns = match is_runnable {
            true if is_blocked_before => shown.owed_queued_ns,
            true => shown.owed_queued_ns.saturating_sub(before_ns),
            false => 0,
        };
        let start_ns = time_ns.start + before_ns;
        Run { ids, cpu, time_ns: start_ns..start_ns + run_ns, is_blocked_before, is_runnable }
    }
}

/// Moves one CPU's runs apart, and shortens the first of them if they do not all fit.
fn separate(runs: &mut [Run], within_ns: &Range<u64>) {
    let mut free_ns = within_ns.start;
    for Run { time_ns, .. } in runs.iter_mut() {
        let shift_ns = free_ns.saturating_sub(time_ns.start);
        *time_ns = time_ns.start + shift_ns..time_ns.end + shift_ns;
        free_ns = time_ns.end;
    }
    let mut limit_ns = within_ns.end;
    for Run { time_ns, .. } in runs.iter_mut().rev() {
        let shift_ns = time_ns.end.saturating_sub(limit_ns);
        *time_ns =
            time_ns.start.saturating_sub(shift_ns).max(within_ns.start)..time_ns.end - shift_ns;
        limit_ns = time_ns.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_share_a_cpu_get_their_own_time_and_never_overlap() {
        const PASS_NS: u64 = 10_000_000;
        let (mut timeline, mut events) = (Timeline::default(), Vec::new());
        for pass in 0..1000 {
            // The first two are always runnable, and the third sleeps between short runs.
            let activities = [(1, 5), (2, 4), (3, 1)].map(|(tid, tenths)| Activity {
                ids: (1, tid),
                cpu: 0,
                running_ns: PASS_NS * tenths / 10,
                queued_ns: if tid == 3 { 0 } else { PASS_NS * (10 - tenths) / 10 },
                has_slept: tid == 3,
                is_runnable: tid != 3 || pass % 10 == 0,
            });
            timeline.lay_out(pass * PASS_NS..(pass + 1) * PASS_NS, &activities, &mut events);
        }
        events.sort_by_key(|event| event.time_ns);
        let (mut running, mut totals_ns) = (None, [0; 3]);
        for event in events {
            if let Some((tid, since_ns)) = running.take() {
                assert_eq!(tid, event.tid, "{event:?}");
                totals_ns[tid as usize - 1] += event.time_ns - since_ns;
            }
            assert!(event.tid == 3 || event.body != Body::SwitchedOut { preempted: false });
            running = (event.body == Body::SwitchedIn).then_some((event.tid, event.time_ns));
        }
        assert_eq!(totals_ns.map(|it| (it as f64 / 1e8).round()), [50.0, 40.0, 10.0]);
    }
}
