//! Thread states and CPU tracks.

use crate::support::{Lab, with_workload};
use fxtrace_format::schedule::Change;
use fxtrace_tests::{Perfetto, Sandbox, program};

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn sched_alone_gives_running_preempted_and_sleeping() {
    let sandbox = with_workload("");
    let cpu = "$(taskset -pc $$ | grep -o '[0-9]*$')";
    let line = format!(
        "--sched -- taskset -c {cpu} sh -c './workload naps 300 & ./workload naps 300; wait'"
    );
    let (profile, outcome) = sandbox.record(&line);
    assert!(profile.samples.is_empty());
    outcome.said("context switches");
    let own = "join thread using (utid) join process using (upid) where process.name = 'workload'";
    let [running_ns, on_cpus_ns, preempted, asleep, ended] = Perfetto::new(sandbox.path("out.fxt"))
        .numbers([
            &format!("select sum(dur) from thread_state {own} and state = 'Running'"),
            &format!("select sum(dur) from sched {own}"),
            &format!("select count(*) from thread_state {own} and state = 'R'"),
            &format!("select count(*) from thread_state {own} and state = 'S'"),
            &format!("select count(*) from thread_state {own} and state = 'X'"),
        ]);
    assert!(running_ns >= 590_000_000, "{running_ns}");
    assert!(preempted > 0 && asleep >= 20, "{preempted}, {asleep}");
    assert_eq!((on_cpus_ns, ended), (running_ns, 2));
}

#[test]
#[ignore = "needs perf and Perfetto"]
fn a_span_shows_whether_it_computed_or_waited() {
    let sandbox = Sandbox::default();
    sandbox.record(&format!("--sample -- {:?}", program("sampling-spans")));
    let spans = |name: &str, state: &str| {
        format!(
            "select count(distinct s.id) from slice s join thread_track t on t.id = s.track_id
             join thread_state x using (utid) where s.name = '{name}' and x.state = '{state}'
             and x.ts < s.ts + s.dur and s.ts < x.ts + x.dur"
        )
    };
    let perfetto = Perfetto::new(sandbox.path("out.fxt"));
    let [ran, slept, napped] =
        perfetto.numbers([&spans("tick", "Running"), &spans("tick", "S"), &spans("nap", "S")]);
    assert!(ran == 400 && slept < 20 && napped == 1, "{ran}, {slept}, {napped}");
}

#[test]
fn no_sched_gives_cpu_stacks_alone() {
    let (profile, _) = with_workload("").record("--sample --no-sched -- ./workload naps 100");
    profile.assert_stacks(&["_start", "naps", "burn"]);
    assert_eq!((profile.schedule.len(), profile.waits.len()), (0, 0));
    assert!(profile.cpu_ns >= 100_000_000, "{}", profile.cpu_ns);
}

#[test]
#[ignore = "needs root outside any container, gcc and Perfetto"]
fn with_privilege_a_wakeup_names_its_waker_and_starts_the_wait_for_a_cpu() {
    let sandbox = with_workload("");
    let (profile, _) = sandbox.record("--sched -- ./workload ping 5 40");
    let name = |tid: u64| profile.names[&tid].as_str();
    let wakers_of_pong = profile.schedule.iter().filter_map(|event| match event.change {
        Change::Wakeup { tid, waker } if name(tid) == "pong" => Some(waker.map(name)),
        _ => None,
    });
    let count = |waker| wakers_of_pong.clone().filter(|it| *it == waker).count();
    // A timer's interrupt ends each sleep, whichever thread it happens to interrupt.
    let (by_ping, by_timer) = (count(Some("ping")), count(None));
    assert!((20..=40).contains(&by_ping) && by_timer >= 38, "{by_ping}, {by_timer}");
    let [woken] = Perfetto::new(sandbox.path("out.fxt")).numbers([
        "select count(*) from thread_state join thread using (utid) where name = 'pong' and state = 'W'",
    ]);
    assert_eq!(woken as usize, wakers_of_pong.count());
}
