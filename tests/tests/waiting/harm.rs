//! Observing changes nothing that a program does.

use crate::support::{EITHER, Lab, Perf, weight_in};
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::procfs;
use fxtrace_tests::{Outcome, Running, wait_for};
use std::os::unix::process::CommandExt;

/// Runs a case of the fixture, which checks itself.
fn run(perf: Perf, case: &str) -> (Lab, Outcome) {
    let lab = Lab::new(perf, &["unharmed"]);
    let outcome = lab.record(&format!("-- ./unharmed {case}"));
    assert_eq!(outcome.stdout, "unharmed\n");
    (lab, outcome)
}

#[test]
fn calls_with_timeouts_are_neither_interrupted_nor_lengthened() {
    for perf in EITHER {
        let (lab, _) = run(perf, "calls 1000");
        assert!(weight_in(&lab.samples(Kind::CpuClock), "time_out") > 0.0);
        assert!(weight_in(&lab.samples(Kind::Wait), "time_out") > 0.0);
    }
}

#[test]
fn no_signal_is_lost_or_added() {
    let (lab, _) = run(Perf::Denied, "signals 100000");
    assert!(weight_in(&lab.samples(Kind::CpuClock), "signals") > 0.0);
}

#[test]
fn a_parent_sees_its_children_stop_continue_and_end() {
    let (lab, _) = run(Perf::Denied, "jobs 15");
    assert!(weight_in(&lab.samples(Kind::CpuClock), "jobs") > 0.0);
}

#[test]
fn a_debugger_keeps_its_child() {
    run(Perf::Denied, "debugger 30").1.said("a debugger had the thread");
}

#[test]
fn large_writes_and_reads_are_not_cut_short() {
    run(Perf::Denied, "writes 500");
    run(Perf::Denied, "reads 200");
}

/// Records a busy program. Returns the recorder, the program's pid, and the busy thread's tid.
fn record_busy(lab: &Lab) -> (Running, u32, u32) {
    let recorder = lab.start(lab.recorder("-- ./splits idle 0 busy").process_group(0));
    let is_program = |pid: &u32| procfs::name(*pid).is_some_and(|name| name == "splits");
    let pid = procfs::descendants(recorder.child.id()).into_iter().find(is_program).unwrap();
    (recorder, pid, *procfs::threads(pid).last().unwrap())
}

/// Waits until a busy thread has been stopped a few more times, each of which counts as a sleep.
fn await_samples(pid: u32, tid: u32) {
    let sleeps = || procfs::thread_numbers(pid, tid, "status", ["voluntary_ctxt_switches"])[0];
    let before = sleeps();
    wait_for("samples", || (sleeps() > before + 3).then_some(()));
}

#[test]
fn job_control_stops_and_continues_the_program_and_the_recording() {
    let lab = Lab::new(Perf::Denied, &["splits"]);
    let (recorder, pid, tid) = record_busy(&lab);
    let group = rustix::process::Pid::from_child(&recorder.child);
    let is_stopped = |pid, tid| procfs::thread_stat(pid, tid).unwrap().state == b'T';
    for _ in 0..5 {
        await_samples(pid, tid);
        assert!(!is_stopped(recorder.child.id(), recorder.child.id()));
        rustix::process::kill_process_group(group, rustix::process::Signal::TSTP).unwrap();
        wait_for("the stop", || is_stopped(recorder.child.id(), recorder.child.id()).then_some(()));
        rustix::process::kill_process_group(group, rustix::process::Signal::CONT).unwrap();
    }
    await_samples(pid, tid);
    recorder.finish().succeeded();
}

#[test]
fn a_recorder_that_is_killed_during_a_stop_leaves_the_thread_running() {
    let lab = Lab::new(Perf::Denied, &["splits"]);
    let (mut recorder, pid, tid) = record_busy(&lab);
    let recorder_pid = rustix::process::Pid::from_child(&recorder.child);
    let signal = |signal| rustix::process::kill_process(recorder_pid, signal).unwrap();
    let is_attached = || procfs::thread_numbers(pid, tid, "status", ["TracerPid"]) != [0];
    let is_frozen = || {
        let (pid, is_stopped) = (recorder.child.id(), |it: procfs::ThreadStat| it.state == b'T');
        procfs::threads(pid)
            .into_iter()
            .all(|tid| procfs::thread_stat(pid, tid).is_none_or(is_stopped))
    };
    // Freezing the recorder makes a moment of microseconds last.
    wait_for("a stop", || {
        signal(rustix::process::Signal::CONT);
        (0..2000).find(|_| is_attached())?;
        signal(rustix::process::Signal::STOP);
        wait_for("the recorder to freeze", || is_frozen().then_some(()));
        is_attached().then_some(())
    });
    // Closing the input would end the program.
    let _input = recorder.child.stdin.take();
    drop(recorder);
    let running_ns = || procfs::scheduler_totals(pid, tid).unwrap().running_ns;
    let before_ns = running_ns();
    wait_for("the thread to go on", || (running_ns() > before_ns + 20_000_000).then_some(()));
    assert!(!is_attached());
}
