//! Ending a launched command's recording by signal or by time.

use crate::shape::Judge;
use crate::stage::Stage;
use fxtrace_ipc::procfs;
use fxtrace_tests::{Sandbox, wait_for};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

judged!(a_second_sigterm_kills_the_command_and_leaves_a_trace);

#[test]
fn a_signal_reaches_the_command_once_and_its_shutdown_is_recorded() {
    // A terminal signals the whole group, and `kill` one process.
    for (signal, target) in [("INT", "-"), ("INT", ""), ("TERM", "-"), ("TERM", "")] {
        let sandbox = Sandbox::default();
        let mut command =
            sandbox.recorder("-o t.fxt", "await-signal serve instant=shutdown exit=3");
        let recorder = sandbox.spawn(command.stdin(Stdio::piped()).process_group(0));
        recorder.wait_for_text("awaiting a signal");
        let kill = format!("kill -{signal} {target}{}", recorder.child.id());
        sandbox.run(sandbox.command("sh").args(["-c", &kill])).succeeded();
        // By now `trace` has passed on whatever it is going to.
        recorder.wait_for_text("waiting for the command");
        recorder.finish().exited_with(3);
        Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("signal@0", 1), ("shutdown@0", 1)]);
    }
}

fn a_second_sigterm_kills_the_command_and_leaves_a_trace(judge: Judge) {
    let sandbox = Sandbox::default();
    let recorder =
        sandbox.spawn(&mut sandbox.recorder("-o t.fxt", "open=stubborn await-signal park"));
    recorder.wait_for_text("awaiting a signal");
    recorder.signal("TERM");
    recorder.wait_for_text("got a signal");
    recorder.signal("TERM");
    recorder.finish().exited_with(137);
    judge.shape(sandbox.path("t.fxt")).is(&[("stubborn@0!", 1), ("signal@1", 1)]);
}

#[test]
fn at_the_duration_the_file_is_finished_and_the_command_terminated() {
    let sandbox = Sandbox::default();
    let outcome = sandbox
        .record("-o t.fxt --duration 3s", "work=1 await-signal exit=5")
        .succeeded()
        .said("got a signal");
    assert!(!outcome.stderr.contains("still running"));
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 1), ("inner@1", 1)]);
}

#[test]
fn keep_running_leaves_the_command_alone() {
    let sandbox = Sandbox::default();
    let mut recorder = sandbox.spawn(
        sandbox.recorder("-o t.fxt --duration 10ms --keep-running", "serve").stdin(Stdio::piped()),
    );
    let input = recorder.child.stdin.take();
    let outcome = recorder.finish().succeeded();
    let pid = outcome
        .stderr
        .split_once("scripted (pid ")
        .unwrap()
        .1
        .split_once(')')
        .unwrap()
        .0
        .parse()
        .unwrap();
    assert!(procfs::has_program(pid));
    drop(input);
    wait_for("its end", || (!procfs::has_program(pid)).then_some(()));
}

#[test]
fn if_trace_is_killed_the_manager_finishes_the_file() {
    kill_trace("-o t.fxt", "t.fxt");
    kill_trace("-o t.fxt --buffering-mode circular", "t.fxt.partial");
}

fn kill_trace(options: &str, file: &str) {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
    crate::stage::await_providers(&sandbox.client(), 1);
    let recorder = sandbox.attach(options);
    service.run("work=7");
    drop(recorder);
    wait_for("the recording to end", || sandbox.listing().recordings.is_empty().then_some(()));
    Judge::Reader.shape(sandbox.path(file)).is(&[("outer@0", 7), ("inner@1", 7)]);
}
