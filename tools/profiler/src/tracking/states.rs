//! Turns reports of switches and wake-ups into a history in which each thread that gets a CPU also
//! leaves it, even if reports are lost or come twice.

use fxtrace_format::record::ThreadState;
use fxtrace_format::schedule::{Change, ScheduleEvent, Side};
use rustc_hash::FxHashMap;

/// No source reports priorities, and Perfetto would draw a thread without one as real-time.
const USUAL_PRIORITY: i32 = 120;
/// The kernel reports the two sides of one switch at most about this far apart. Two switches, with an
/// unseen thread's turn between them, take longer.
const ONE_SWITCH_NS: u64 = 2_000;

#[derive(Clone, Copy, Default)]
struct Cpu {
    running: Option<u32>,
    /// When that last changed.
    since_ns: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    Running {
        cpu: u16,
    },
    #[default]
    Runnable,
    Blocked {
        since_ns: u64,
    },
}

#[derive(Clone, Copy, Default)]
struct Thread {
    state: State,
    /// The kernel can start to wake a thread that has not quite left its CPU. Such a wake-up counts
    /// only if the thread then blocks, and runs again with no other wake-up.
    early_wakeup: Option<Wakeup>,
}

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub cpu: u16,
    pub waker: Option<u32>,
}

#[derive(Default)]
pub struct ThreadStates {
    cpus: Vec<Cpu>,
    threads: FxHashMap<u32, Thread>,
    finished_runs_ns: u64,
}

impl ThreadStates {
    /// Whether the thread has had a state, and has not ended.
    #[inline]
    pub fn knows(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    /// Notes that `tid` has had `cpu` from `time_ns`, or from that CPU's last switch if that is later.
    #[inline]
    pub fn enter(&mut self, tid: u32, cpu: u16, time_ns: u64, out: &mut Vec<ScheduleEvent>) {
        let index = usize::from(cpu);
        if self.cpus.len() <= index {
            self.cpus.resize(index + 1, Cpu::default());
        }
        let time_ns = time_ns.max(self.cpus[index].since_ns);
        match self.cpus[index].running {
            Some(running) if running == tid => return,
            Some(other) => self.leave(other, ThreadState::RUNNING, time_ns, out),
            None => {}
        }
        let running = Thread { state: State::Running { cpu }, early_wakeup: None };
        let before = std::mem::replace(self.threads.entry(tid).or_default(), running);
        match (before.state, before.early_wakeup) {
            (State::Running { cpu }, _) => {
                self.end_run(tid, cpu, ThreadState::RUNNING, time_ns, out)
            }
            (State::Blocked { since_ns }, Some(wakeup)) => out.push(wakeup.of(tid, since_ns)),
            _ => {}
        }
        let (outgoing_state, incoming) = (ThreadState::RUNNING, side(tid, USUAL_PRIORITY));
        // One record for both sides halves what the later stages handle and the file holds.
        if let Some(last) = out.last_mut()
            && let Change::Switch { incoming: other_side @ None, outgoing: Some(outgoing), .. } =
                &mut last.change
            && (last.cpu, last.time_ns) == (cpu, self.cpus[index].since_ns)
            && time_ns <= last.time_ns + ONE_SWITCH_NS
            && outgoing.tid != u64::from(tid)
        {
            *other_side = incoming;
            self.cpus[index].running = Some(tid);
            return;
        }
        self.cpus[index] = Cpu { running: Some(tid), since_ns: time_ns };
        let change = Change::Switch { outgoing: None, outgoing_state, incoming };
        out.push(ScheduleEvent { time_ns, cpu, change });
    }

    #[inline]
    pub fn leave(
        &mut self,
        tid: u32,
        next: ThreadState,
        time_ns: u64,
        out: &mut Vec<ScheduleEvent>,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if let State::Running { cpu } = thread.state {
            thread.state = match next {
                ThreadState::BLOCKED => State::Blocked { since_ns: time_ns },
                _ => State::Runnable,
            };
            self.end_run(tid, cpu, next, time_ns, out);
        }
        if next == ThreadState::DEAD {
            self.threads.remove(&tid);
        }
    }

    /// Notes a thread that was blocked before anything else was known of it.
    pub fn find_blocked(&mut self, tid: u32, cpu: u16, time_ns: u64, out: &mut Vec<ScheduleEvent>) {
        self.threads.entry(tid).or_insert_with(|| {
            out.push(left(tid, cpu, ThreadState::BLOCKED, time_ns));
            Thread { state: State::Blocked { since_ns: time_ns }, early_wakeup: None }
        });
    }

    /// Returns whether `tid` is a thread whose states are recorded.
    pub fn wake(
        &mut self,
        tid: u32,
        wakeup: Wakeup,
        time_ns: u64,
        out: &mut Vec<ScheduleEvent>,
    ) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        match thread.state {
            State::Running { .. } => thread.early_wakeup = Some(wakeup),
            State::Runnable => {}
            State::Blocked { .. } => {
                *thread = Thread::default();
                out.push(wakeup.of(tid, time_ns));
            }
        }
        true
    }

    /// Forgets a thread that ended at an unknown time.
    pub fn forget(&mut self, tid: u32, time_ns: u64, out: &mut Vec<ScheduleEvent>) {
        self.leave(tid, ThreadState::RUNNING, time_ns, out);
        self.threads.remove(&tid);
    }

    /// Ends every run, as the profile does.
    pub fn finish(&mut self, time_ns: u64, out: &mut Vec<ScheduleEvent>) {
        for tid in self.cpus.iter().filter_map(|cpu| cpu.running).collect::<Vec<_>>() {
            self.leave(tid, ThreadState::RUNNING, time_ns, out);
        }
    }

    /// How long all threads have run.
    pub fn running_ns(&self, now_ns: u64) -> u64 {
        let busy = self.cpus.iter().filter(|cpu| cpu.running.is_some());
        self.finished_runs_ns + busy.map(|cpu| now_ns.saturating_sub(cpu.since_ns)).sum::<u64>()
    }

    #[inline]
    fn end_run(
        &mut self,
        tid: u32,
        cpu: u16,
        next: ThreadState,
        time_ns: u64,
        out: &mut Vec<ScheduleEvent>,
    ) {
        let since_ns = self.cpus[usize::from(cpu)].since_ns;
        let time_ns = time_ns.max(since_ns);
        self.finished_runs_ns += time_ns - since_ns;
        self.cpus[usize::from(cpu)] = Cpu { running: None, since_ns: time_ns };
        out.push(left(tid, cpu, next, time_ns));
    }
}

impl Wakeup {
    fn of(self, tid: u32, time_ns: u64) -> ScheduleEvent {
        let change = Change::Wakeup { tid: tid.into(), waker: self.waker.map(u64::from) };
        ScheduleEvent { time_ns, cpu: self.cpu, change }
    }
}

fn side(tid: u32, priority: i32) -> Option<Side> {
    Some(Side { tid: tid.into(), priority })
}

/// Sources report each side of a switch by itself, and often may not see the other side.
fn left(tid: u32, cpu: u16, outgoing_state: ThreadState, time_ns: u64) -> ScheduleEvent {
    let change = Change::Switch { outgoing: side(tid, 0), outgoing_state, incoming: None };
    ScheduleEvent { time_ns, cpu, change }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn each_block_gets_one_wakeup_even_if_that_began_before_the_switch() {
        let (mut states, mut out) = (ThreadStates::default(), Vec::new());
        let by = |waker| Wakeup { cpu: 0, waker: Some(waker) };
        for (start, early, timely) in [(0, true, false), (10, true, true), (20, false, true)] {
            states.enter(1, 0, start, &mut out);
            assert!(!early || states.wake(1, by(7), start + 1, &mut out));
            states.leave(1, ThreadState::BLOCKED, start + 2, &mut out);
            assert!(!timely || states.wake(1, by(8), start + 3, &mut out));
        }
        assert!(states.wake(1, by(9), 24, &mut out) && !states.wake(2, by(9), 24, &mut out));
        out.retain(|event| matches!(event.change, Change::Wakeup { .. }));
        assert_eq!(out, [by(7).of(1, 2), by(8).of(1, 13), by(8).of(1, 23)]);
    }

    #[test]
    fn the_two_sides_of_a_switch_share_a_record_unless_another_thread_could_have_run() {
        let (mut states, mut out) = (ThreadStates::default(), Vec::new());
        states.enter(1, 0, 0, &mut out);
        states.leave(1, ThreadState::BLOCKED, 10_000, &mut out);
        states.enter(2, 0, 10_500, &mut out);
        states.leave(2, ThreadState::BLOCKED, 20_000, &mut out);
        states.enter(1, 0, 25_000, &mut out);
        let seen: Vec<_> =
            out.iter().map(|it| (it.time_ns, it.tids().collect::<Vec<_>>())).collect();
        assert_eq!(
            seen,
            [(0, vec![1]), (10_000, vec![1, 2]), (20_000, vec![2]), (25_000, vec![1])]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn runs_pair_up_and_add_up_whatever_is_lost(
            steps in prop::collection::vec((any::<bool>(), 1..5u32, 0..3u16), 0..60),
        ) {
            let (mut states, mut out) = (ThreadStates::default(), Vec::new());
            for (time_ns, (enters, tid, cpu)) in (0..).zip(steps) {
                match enters {
                    true => states.enter(tid, cpu, time_ns, &mut out),
                    false => states.leave(tid, ThreadState::BLOCKED, time_ns, &mut out),
                }
            }
            states.finish(100, &mut out);
            let (mut running, mut total_ns) = (Vec::<(u16, u64, u64)>::new(), 0);
            for ScheduleEvent { time_ns, cpu, change } in out {
                let Change::Switch { outgoing, incoming, .. } = change else { panic!("{change:?}") };
                if let Some(outgoing) = outgoing {
                    let run = running.iter().position(|it| (it.0, it.1) == (cpu, outgoing.tid));
                    total_ns += time_ns - running.swap_remove(run.unwrap()).2;
                }
                if let Some(incoming) = incoming {
                    prop_assert!(running.iter().all(|it| it.0 != cpu && it.1 != incoming.tid));
                    running.push((cpu, incoming.tid, time_ns));
                }
            }
            prop_assert_eq!((running.len(), total_ns), (0, states.running_ns(200)));
        }
    }
}
