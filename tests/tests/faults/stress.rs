//! Kills and stops providers, consumers and the manager, and stalls sinks, in an order that a seed gives.
//!
//! A round starts its recordings while the providers are quiet and ends them when they are quiet
//! again, so it knows how many events each recording is owed. Whatever survives goes on to the next.

use crate::Random;
use crate::numbered::{Numbered, THREADS};
use crate::scene::Manager;
use crate::stress_consumer::{Consumer, Owed};
use fxtrace_tests::Sandbox;

const PROVIDERS: usize = 4;
const CONSUMERS: usize = 3;
/// A provider's buffer holds about one such burst.
const MAX_BURST: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    KillProvider,
    EndProvider,
    /// Each of these stops something that runs, and resumes something that is stopped.
    StopProvider,
    StopConsumer,
    StopManager,
    StallSinks,
    KillConsumer,
    KillManager,
}

#[test]
fn events_stay_ordered_and_counted() {
    stress(false);
}

#[test]
#[ignore = "needs Perfetto"]
fn every_file_loads_in_perfetto() {
    stress(true);
}

fn stress(asks_perfetto: bool) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let seed = setting("FXTRACE_STRESS_SEED", 1);
    let rounds = setting("FXTRACE_STRESS_ROUNDS", if asks_perfetto { 3 } else { 6 });
    let (sandbox, mut random) = (Sandbox::default(), Random(seed));
    let (mut manager, mut providers) = (None, Vec::new());
    for number in 1..=rounds {
        // The harness shows this if the test fails.
        println!("FXTRACE_STRESS_SEED={seed} FXTRACE_STRESS_ROUNDS={number}");
        providers.resize_with(PROVIDERS, || Numbered::start(&sandbox));
        let mut round = Round::start(&sandbox, manager.take(), providers, &mut random);
        for fault in plan(number, &mut random) {
            println!("  {fault:?}");
            round.emit(&mut random);
            round.inflict(fault, &mut random);
        }
        (manager, providers) = round.finish(&sandbox, asks_perfetto);
    }
}

/// Every round has most faults, and every third one loses its manager.
fn plan(round: u64, random: &mut Random) -> Vec<Fault> {
    use Fault::*;
    let mut faults = [StopProvider, StopConsumer, StopManager, StallSinks].repeat(2);
    faults.extend([KillProvider, EndProvider, KillConsumer]);
    faults.extend(round.is_multiple_of(3).then_some(KillManager));
    faults.sort_by_cached_key(|_| random.word());
    faults
}

struct Provider {
    program: Numbered,
    emitted_before: u64,
    /// How it was stopped or ended, if it was.
    fault: Option<Fault>,
}

struct Round {
    manager: Option<Manager>,
    is_manager_stopped: bool,
    providers: Vec<Provider>,
    consumers: Vec<Consumer>,
}

impl Round {
    fn start(
        sandbox: &Sandbox,
        manager: Option<Manager>,
        programs: Vec<Numbered>,
        random: &mut Random,
    ) -> Self {
        let manager = manager.unwrap_or_else(|| Manager::start(sandbox));
        programs.iter().for_each(|program| manager.await_provider(program.pid()));
        // A provider waits only if every recording says so.
        let when_full = random.pick(&["wait", "drop"]);
        let consumers = (0..CONSUMERS)
            .map(|index| Consumer::start(sandbox, index, when_full, random))
            .collect();
        let provider =
            |program: Numbered| Provider { emitted_before: program.asked, program, fault: None };
        let providers = programs.into_iter().map(provider).collect();
        Self { manager: Some(manager), is_manager_stopped: false, providers, consumers }
    }

    /// Returns in the middle of a burst. That it returns shows that no fault blocks a program.
    fn emit(&mut self, random: &mut Random) {
        let burst = 1 + random.below(MAX_BURST);
        let left = random.below(burst) as u64 * THREADS;
        let mut running: Vec<_> =
            self.providers.iter_mut().filter(|it| it.fault.is_none()).collect();
        running.iter_mut().for_each(|it| it.program.ask(burst as u64));
        running[random.below(running.len())].program.await_all_but(left);
    }

    fn inflict(&mut self, fault: Fault, random: &mut Random) {
        let consumer = &mut self.consumers[random.below(CONSUMERS)];
        match fault {
            Fault::StopProvider | Fault::KillProvider | Fault::EndProvider => {
                if let Some(stopped) = self.providers.iter_mut().find(|it| it.fault == Some(fault))
                {
                    stopped.program.process.signal("CONT");
                    return stopped.fault = None;
                }
                let mut running: Vec<_> =
                    self.providers.iter_mut().filter(|it| it.fault.is_none()).collect();
                let victim = running.swap_remove(random.below(running.len()));
                victim.fault = Some(fault);
                match fault {
                    Fault::StopProvider => victim.program.process.signal("STOP"),
                    Fault::KillProvider => victim.program.process.child.kill().unwrap(),
                    _ => drop(victim.program.process.child.stdin.take()),
                }
            }
            Fault::StopConsumer => consumer.toggle_stopped(),
            Fault::KillConsumer => consumer.kill(),
            Fault::StallSinks => self.consumers.iter().for_each(Consumer::toggle_stalled),
            Fault::StopManager => {
                self.is_manager_stopped ^= true;
                let signal = if self.is_manager_stopped { "STOP" } else { "CONT" };
                self.manager.iter().for_each(|manager| manager.process.signal(signal));
            }
            Fault::KillManager => self.manager = None,
        }
    }

    /// Checks each recording. Returns the survivors.
    fn finish(
        mut self,
        sandbox: &Sandbox,
        asks_perfetto: bool,
    ) -> (Option<Manager>, Vec<Numbered>) {
        let owed: Vec<_> = self.providers.iter_mut().map(Provider::settle).collect();
        self.consumers.iter_mut().for_each(Consumer::interrupt);
        if let Some(manager) = &self.manager {
            manager.await_listing("the recordings to end", |listing| listing.recordings.is_empty());
        }
        for consumer in self.consumers {
            consumer.check(sandbox, &owed, self.manager.is_some(), asks_perfetto);
        }
        if self.manager.is_none() {
            Manager::kill_successor(sandbox);
        }
        (
            self.manager,
            self.providers
                .into_iter()
                .filter(|it| it.fault.is_none())
                .map(|it| it.program)
                .collect(),
        )
    }
}

impl Provider {
    /// Waits until it emits no more.
    fn settle(&mut self) -> Owed {
        let is_killed = self.fault == Some(Fault::KillProvider);
        if !is_killed {
            self.program.await_all_but(0);
        }
        if self.fault.is_some() {
            assert!(self.program.process.child.wait().unwrap().success() || is_killed);
        }
        let emitted = self.program.emitted() - self.emitted_before;
        Owed {
            pid: self.program.pid(),
            events: emitted..=emitted + if is_killed { THREADS } else { 0 },
        }
    }
}
