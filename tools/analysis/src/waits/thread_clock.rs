//! Divides each thread's time into running, waiting for a CPU, and blocked.

use crate::stacks::end_of;
use crate::timeline::Outline;
use fxtrace_format::record::{Thread, ThreadState};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Kind, Sample};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::ops::AddAssign;

/// The time of a thread, or of several together, by state.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ThreadTime {
    /// On a CPU.
    pub running_ns: u64,
    /// Ready, but without a CPU.
    pub runnable_ns: u64,
    /// Asleep in the kernel.
    pub blocked_ns: u64,
    /// The part of the blocked time in which the thread only awaited work.
    pub idle_ns: u64,
    /// The part of the running time that CPU samples stand for.
    #[serde(skip)]
    pub(crate) sampled_ns: u64,
    /// The part of the blocked time that recorded waits stand for.
    #[serde(skip)]
    pub(crate) waited_ns: u64,
}

impl ThreadTime {
    /// All of the time but the idle part.
    pub fn busy_ns(&self) -> u64 {
        self.running_ns
            .saturating_add(self.runnable_ns)
            .saturating_add(self.blocked_ns - self.idle_ns)
    }

    fn add(&mut self, state: State, nanos: u64) {
        let sum = match state {
            State::Running => &mut self.running_ns,
            State::Runnable => &mut self.runnable_ns,
            State::Blocked => &mut self.blocked_ns,
            State::Ended => return,
        };
        *sum = sum.saturating_add(nanos);
    }
}

impl AddAssign for ThreadTime {
    fn add_assign(&mut self, other: Self) {
        self.add(State::Running, other.running_ns);
        self.add(State::Runnable, other.runnable_ns);
        self.add(State::Blocked, other.blocked_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
        self.sampled_ns = self.sampled_ns.saturating_add(other.sampled_ns);
        self.waited_ns = self.waited_ns.saturating_add(other.waited_ns);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Runnable,
    Blocked,
    Ended,
}

#[derive(Default)]
struct Clock {
    time: ThreadTime,
    /// The time of the latest change of state, and the new state.
    latest: Option<(u64, State)>,
    first_change_ns: u64,
    /// The time of the thread's first sample, and whether that is a wait. The sample shows the
    /// thread's state before its first change.
    first_sample: Option<(u64, bool)>,
    last_sample_ns: u64,
}

impl Clock {
    #[inline]
    fn change(&mut self, time: u64, next: State) {
        match self.latest {
            None => self.first_change_ns = time,
            Some((since, _)) if time < since => return,
            // A thread that gets a CPU twice, or leaves it twice, has a gap in its records.
            Some((_, state)) if state == next => {}
            Some((since, state)) => self.time.add(state, time - since),
        }
        self.latest = Some((time, next));
    }

    fn last_ns(&self) -> u64 {
        self.latest.map_or(0, |(time, _)| time).max(self.last_sample_ns)
    }

    /// `end_ns` is when the thread's last state stops being known.
    fn finish(&self, end_ns: u64) -> ThreadTime {
        let mut time = self.time;
        match self.latest {
            None => (time.running_ns, time.blocked_ns) = (time.sampled_ns, time.waited_ns),
            Some((since, state)) => time.add(state, end_ns.saturating_sub(since)),
        }
        if let Some((start, is_wait)) = self.first_sample {
            let state = if is_wait { State::Blocked } else { State::Running };
            time.add(state, self.first_change_ns.saturating_sub(start));
        }
        // Short waits are sampled, so their weights can add up to a little more than the truth.
        ThreadTime { idle_ns: time.idle_ns.min(time.blocked_ns), ..time }
    }
}

/// By tid.
#[derive(Default)]
pub struct ThreadClocks {
    clocks: FxHashMap<u64, Clock>,
    wakers: FxHashSet<u64>,
    has_states: bool,
    pub has_wakeups: bool,
}

impl ThreadClocks {
    #[inline]
    pub fn schedule(&mut self, event: ScheduleEvent) {
        self.has_states = true;
        let time = event.time_ns;
        match event.change {
            Change::Switch { outgoing, outgoing_state, incoming } => {
                let next = match outgoing_state {
                    ThreadState::DYING | ThreadState::DEAD => State::Ended,
                    state if state.is_runnable() => State::Runnable,
                    _ => State::Blocked,
                };
                for (side, state) in [(outgoing, next), (incoming, State::Running)] {
                    if let Some(side) = side {
                        self.clocks.entry(side.tid).or_default().change(time, state);
                    }
                }
            }
            Change::Wakeup { tid, waker } => {
                self.has_wakeups = true;
                self.wakers.extend(waker);
                let clock = self.clocks.entry(tid).or_default();
                // The kernel also wakes threads that have not yet left their CPU.
                if clock.latest.is_none_or(|(_, state)| state == State::Blocked) {
                    clock.change(time, State::Runnable);
                }
            }
        }
    }

    /// Takes a sample of a running thread, or a wait.
    #[inline]
    pub fn sample(&mut self, sample: &Sample, is_idle: bool) {
        let clock = self.clocks.entry(sample.tid.into()).or_default();
        let (time, is_wait) = (&mut clock.time, sample.kind == Kind::Wait);
        let add = |sum: &mut u64, applies| {
            *sum = sum.saturating_add(if applies { sample.weight } else { 0 });
        };
        add(&mut time.sampled_ns, sample.kind == Kind::CpuClock);
        add(&mut time.waited_ns, is_wait);
        add(&mut time.idle_ns, is_idle);
        if clock.first_sample.is_none_or(|(first, _)| sample.time_ns < first) {
            clock.first_sample = Some((sample.time_ns, is_wait));
        }
        clock.last_sample_ns = clock.last_sample_ns.max(end_of(sample));
        self.has_states |= is_wait;
    }

    /// Whether the scheduler's records have `tid` only because that thread woke another.
    pub fn is_only_waker(&self, tid: u64) -> bool {
        self.wakers.contains(&tid) && !self.clocks.contains_key(&tid)
    }

    /// Each thread's time. There is none for a trace with neither switches nor waits.
    pub fn finish(&self, outline: &Outline) -> Vec<(Thread, ThreadTime)> {
        let table = &outline.process_table;
        let by_tid: FxHashMap<_, _> =
            table.threads.keys().map(|thread| (thread.tid, *thread)).collect();
        let clocks = self.clocks.iter().filter(|_| self.has_states).map(|(&tid, clock)| {
            (by_tid.get(&tid).copied().unwrap_or(Thread { pid: 0, tid }), clock)
        });
        let mut last_by_host = FxHashMap::<_, u64>::default();
        for (thread, clock) in clocks.clone() {
            let last = last_by_host.entry(table.host(thread.pid)).or_default();
            *last = clock.last_ns().max(*last);
        }
        let times = clocks.map(|(thread, clock)| {
            // The profiler ends by taking every running thread off its CPU, and in a merged trace
            // other hosts' recordings go on.
            let is_runnable = matches!(clock.latest, Some((_, State::Runnable)));
            let end_ns = match is_runnable || last_by_host.len() > 1 {
                true => last_by_host[&table.host(thread.pid)],
                false => outline.time.end,
            };
            (thread, clock.finish(end_ns))
        });
        times.filter(|(_, time)| time.busy_ns() > 0 || time.idle_ns > 0).collect()
    }
}
