//! Turns switch records into a history in which each thread that gets a CPU also leaves it, even if
//! records are lost or come twice.

use fxtrace_format::record::ThreadState;
use rustc_hash::FxHashMap;

/// A thread got a CPU or left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub time_ns: u64,
    pub cpu: u16,
    pub tid: u32,
    /// What it does next, if it left.
    pub left_for: Option<ThreadState>,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    running: Option<u32>,
    /// When that last changed.
    since_ns: u64,
}

#[derive(Default)]
pub struct ThreadStates {
    cpus: Vec<Cpu>,
    cpu_of: FxHashMap<u32, u16>,
    finished_runs_ns: u64,
    pub switches: Vec<Switch>,
}

impl ThreadStates {
    pub fn is_running(&self, tid: u32, cpu: u16) -> bool {
        self.cpus.get(usize::from(cpu)).is_some_and(|cpu| cpu.running == Some(tid))
    }

    /// Notes that `tid` has had `cpu` from `time_ns`, or from that CPU's last switch if that is later.
    pub fn enter(&mut self, tid: u32, cpu: u16, time_ns: u64) {
        if self.is_running(tid, cpu) {
            return;
        }
        let index = usize::from(cpu);
        self.cpus.resize(self.cpus.len().max(index + 1), Cpu::default());
        let time_ns = time_ns.max(self.cpus[index].since_ns);
        for unfinished in self.cpus[index].running.into_iter().chain([tid]) {
            self.leave(unfinished, ThreadState::RUNNING, time_ns);
        }
        self.cpus[index] = Cpu { running: Some(tid), since_ns: time_ns };
        self.cpu_of.insert(tid, cpu);
        self.switches.push(Switch { time_ns, cpu, tid, left_for: None });
    }

    pub fn leave(&mut self, tid: u32, state: ThreadState, time_ns: u64) {
        let Some(cpu) = self.cpu_of.remove(&tid) else { return };
        let since_ns = self.cpus[usize::from(cpu)].since_ns;
        let time_ns = time_ns.max(since_ns);
        self.finished_runs_ns += time_ns - since_ns;
        self.cpus[usize::from(cpu)] = Cpu { running: None, since_ns: time_ns };
        self.switches.push(Switch { time_ns, cpu, tid, left_for: Some(state) });
    }

    /// Ends every run, as the profile does.
    pub fn finish(&mut self, time_ns: u64) {
        for tid in self.cpu_of.keys().copied().collect::<Vec<_>>() {
            self.leave(tid, ThreadState::RUNNING, time_ns);
        }
    }

    /// How long all threads have run.
    pub fn cpu_ns(&self, now_ns: u64) -> u64 {
        let busy = self.cpus.iter().filter(|cpu| cpu.running.is_some());
        self.finished_runs_ns + busy.map(|cpu| now_ns.saturating_sub(cpu.since_ns)).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn runs_pair_up_and_add_up_whatever_is_lost(
            steps in prop::collection::vec((any::<bool>(), 1..5u32, 0..3u16), 0..60),
        ) {
            let mut states = ThreadStates::default();
            for (time_ns, (enters, tid, cpu)) in (0..).zip(steps) {
                match enters {
                    true => states.enter(tid, cpu, time_ns),
                    false => states.leave(tid, ThreadState::BLOCKED, time_ns),
                }
            }
            states.finish(100);
            let (mut running, mut total_ns) = (Vec::<Switch>::new(), 0);
            for switch in &states.switches {
                let other = running.iter().position(|it| it.cpu == switch.cpu || it.tid == switch.tid);
                prop_assert_eq!(other.is_some(), switch.left_for.is_some());
                match other.map(|index| running.swap_remove(index)) {
                    Some(began) => total_ns += switch.time_ns - began.time_ns,
                    None => running.push(*switch),
                }
            }
            prop_assert_eq!((running.len(), total_ns), (0, states.cpu_ns(200)));
        }
    }
}
