//! Following processes and threads as they come and go.

use crate::support::{Lab, cut, interrupt, request_work, with_workload};
use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_format::stacks::Kind;
use fxtrace_tests::wait_for;
use std::collections::BTreeSet;

#[test]
fn processes_that_live_5_ms_have_names() {
    let line = "--sample -- sh -c 'for i in $(seq 60); do ./workload named 5; done'";
    let (profile, _) = with_workload("").record(line);
    profile.assert_stacks(&["_start", "main", "original_work"]);
    let pids: BTreeSet<_> = profile.through(&["original_work"]).iter().map(|it| it.pid).collect();
    assert!(pids.len() >= 57, "{profile}");
}

#[test]
fn a_forked_child_has_its_parents_code() {
    let (profile, _) = with_workload("").record("--sample -- ./workload forks 100");
    profile.assert_stacks(&["_start", "forks", "forked_work"]);
}

#[test]
#[ignore = "needs root"]
fn a_reused_pid_has_nothing_of_its_predecessor() {
    let as_pid_500 = "echo 499 >/proc/sys/kernel/ns_last_pid;";
    // A thread of `trace` may start just then, and take the id.
    let check = "[ $! = 500 ] || touch taken; wait $!;";
    let runs = [
        "workload named 100",
        "other named 100",
        "workload jit 100 stale",
        "other named 50",
        "other jit 100",
    ];
    let runs = runs.map(|run| format!("{as_pid_500} ./{run} & {check}")).concat();
    // The map of one JIT is in the way of the next, in a /tmp of this test's own.
    let inside = "mount --bind . /tmp; cd /tmp; export FXTRACE_RUNTIME_DIR=/tmp/run; \
                  ./trace record --sample -o out.fxt -- sh -e runs";
    let script =
        format!("cp \"$TRACE\" trace; unshare --mount-proc --pid --fork sh -ec '{inside}'");
    let sandbox = wait_for("a run that gets its ids", || {
        let sandbox = with_workload("-no-pie");
        sandbox.compile("workload.c -no-pie -DNAME=replacement_work -o other");
        std::fs::write(sandbox.path("runs"), &runs).unwrap();
        sandbox.run(&mut sandbox.shell(&script)).succeeded();
        (!sandbox.path("taken").exists()).then_some(sandbox)
    });
    let mut profile = sandbox.profile("out.fxt");
    profile.samples.sort_by_key(|sample| sample.time_ns);
    let marks = ["original_work", "replacement_work", "stale", "[jit]"];
    let frames = profile
        .samples
        .iter()
        .filter(|it| kernel_id(it.pid.into()) == 500)
        .flat_map(|it| it.stack.iter());
    let mut seen: Vec<_> =
        frames.map(|it| it.function.as_str()).filter(|it| marks.contains(it)).collect();
    seen.dedup();
    assert_eq!(seen, ["original_work", "replacement_work", "stale", "replacement_work", "[jit]"]);
}

#[test]
fn attaching_covers_descendants_old_and_new() {
    let sandbox = with_workload("");
    let mut shell =
        sandbox.start(&mut sandbox.shell("./workload requests 100; ./workload forks 100; true"));
    let recording = sandbox.attach_to(&shell, "--sample -o out.fxt");
    request_work(&mut shell);
    shell.finish().succeeded();
    recording.finish().succeeded();
    let profile = sandbox.profile("out.fxt");
    profile.assert_stacks(&["_start", "on_request", "original_work"]);
    profile.assert_stacks(&["_start", "forks", "forked_work"]);
}

#[test]
fn an_unknown_address_has_the_maps_read_again() {
    let sandbox = with_workload("");
    let recording =
        sandbox.start(&mut sandbox.trace("record --sample -o out.fxt -- ./workload moved 400"));
    recording.finish().succeeded();
    let profile = sandbox.profile("out.fxt");
    assert!(profile.through(&["[jit]"]).len() > 200, "{profile}");
    assert!(profile.through(&["[unknown]"]).is_empty(), "{profile}");
}

#[test]
#[ignore = "needs root"]
fn the_whole_machine_includes_kernel_threads() {
    let sandbox = with_workload("");
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 100"));
    wait_for("a kernel thread to be sampled", || {
        let recording = sandbox.attach(&mut sandbox.trace("record --sample=5000 --all -o out.fxt"));
        request_work(&mut program);
        // Kernel threads tear these down.
        sandbox
            .run(&mut sandbox.shell("for i in $(seq 10); do unshare --net true; done"))
            .succeeded();
        interrupt(recording);
        let mut profile = sandbox.profile("out.fxt");
        let in_kernel_threads = profile.through(&["kthread", "worker_thread"]);
        let found = in_kernel_threads.iter().any(|sample| cut(sample).is_none());
        profile.samples.retain(|sample| sample.pid == program.child.id());
        profile.assert_stacks(&["_start", "on_request", "original_work"]);
        found.then_some(())
    });
}

#[test]
#[ignore = "needs perf"]
fn page_faults_can_be_sampled() {
    let sandbox = with_workload("");
    let (profile, outcome) =
        sandbox.record("--sample-event page-faults:100 -- ./workload faults 0 8000");
    profile.assert_stacks(&["_start", "main", "touches_pages"]);
    assert!((70..=90).contains(&profile.through(&["touches_pages"]).len()), "{profile}");
    assert!(profile.samples.iter().all(|it| (it.kind, it.weight) == (Kind::PageFaults, 100)));
    outcome.said("Samples of page-faults");
    let (profile, _) =
        sandbox.record("--sample --sample-event page-faults -- ./workload faults 0 100000");
    profile.assert_stacks(&["_start", "main", "touches_pages"]);
    // At a rate, each sample weighs the faults that passed since the one before.
    let faults: u64 = profile.samples.iter().map(|sample| sample.weight).sum();
    assert!((80_000..120_000).contains(&faults), "{faults}");
}

#[test]
fn samples_before_an_exec_belong_to_the_earlier_program() {
    let sandbox = with_workload("");
    sandbox.compile("workload.c -o launcher");
    let (profile, _) = sandbox.record("--sample -- ./launcher execs 100 ./workload named 100");
    for (function, program) in [("before_exec", "launcher"), ("original_work", "workload")] {
        let samples = profile.through(&[function]);
        let programs =
            samples.iter().flat_map(|it| [it.pid, it.tid]).map(|id| &*profile.names[&id.into()]);
        assert_eq!(programs.collect::<BTreeSet<_>>(), [program].into(), "{profile}");
    }
}
