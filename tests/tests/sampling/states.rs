//! Thread states and CPU tracks.

use crate::support::{Lab, with_workload};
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
