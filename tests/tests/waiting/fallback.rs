//! Running threads' stacks and states, under a filter that denies perf events.

use crate::support::{Lab, Perf, assert_split, is_in, weight_in};
use fxtrace_format::stacks::Kind;
use fxtrace_tests::{Outcome, program};

#[test]
fn a_new_thread_of_a_child_gets_its_stacks_its_split_and_its_time() {
    let lab = Lab::new(Perf::Denied, &["splits"]);
    let outcome = lab.record("-- ./splits cpu 2000");
    let samples = lab.samples(Kind::CpuClock);
    assert_split(&samples, &outcome, 5.0);
    assert!((1.8e9..2.1e9).contains(&weight_in(&samples, "compute_both")), "{outcome:#?}");
    assert!(samples.iter().all(|it| is_in(it, "compute_both") || !is_in(it, "first")));

    let report = lab.report("out.fxt");
    let threads = report["threads"].as_array().unwrap();
    let most_ns = threads.iter().filter_map(|thread| thread["running_ns"].as_u64()).max();
    assert!((1_800_000_000..2_200_000_000).contains(&most_ns.unwrap()), "{threads:#?}");
    assert_eq!(report["quality"]["polled"], true);
}

#[test]
fn each_program_that_a_process_runs_is_named() {
    let lab = Lab::new(Perf::Denied, &["splits", "unharmed"]);
    let mut recorder = lab.recorder("-- sh -c");
    recorder.arg("./unharmed signals 20000; exec ./splits cpu 300");
    lab.sandbox.run(&mut recorder).succeeded();
    let samples = lab.samples(Kind::CpuClock);
    assert!(weight_in(&samples, "signals") > 0.0 && weight_in(&samples, "first") > 0.0);
}

/// Records `splits` under one of the filters of `deny.c`.
fn record_denying(lab: &Lab, calls: &str) -> Outcome {
    let mut recorder = lab.sandbox.command(lab.sandbox.path("deny"));
    recorder.arg(calls).arg(program("trace-under-test"));
    recorder.args("record --sample -o out.fxt -- ./splits cpu 300".split(' '));
    lab.sandbox.run(&mut recorder).succeeded()
}

#[test]
fn a_filter_that_allows_only_a_debugger_s_calls_costs_no_stacks() {
    let lab = Lab::new(Perf::Denied, &["splits"]);
    record_denying(&lab, "readv");
    assert!(weight_in(&lab.samples(Kind::CpuClock), "compute_both") > 0.0);
}

#[test]
fn a_filter_that_also_denies_ptrace_is_named_with_the_cure() {
    let lab = Lab::new(Perf::Denied, &["splits"]);
    let outcome = record_denying(&lab, "ptrace").said("the CPU samples of splits");
    outcome.said("a seccomp filter denies ptrace").said("--cap-add SYS_PTRACE");
}
