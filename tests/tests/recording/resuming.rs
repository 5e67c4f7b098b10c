//! A recording goes on after its manager is killed.

use crate::shape::Judge;
use crate::stage::{Service, Stage, await_providers};
use fxtrace_ipc::procfs;
use fxtrace_manager::Client;
use fxtrace_tests::{Sandbox, wait_for};
use std::os::unix::net::UnixStream;

judged!(a_flight_recorder_resumes_and_marks_the_gap);

/// Waits until the one recording has an event that is written now.
fn await_recorded(sandbox: &Sandbox, service: &mut Service) {
    wait_for("the program to be recorded", || {
        service.run("instant=after");
        sandbox.listing().recordings.pop().filter(|summary| summary.total().events > 0)
    });
}

#[track_caller]
fn assert_gap(sandbox: &Sandbox, file: &str) {
    let missing = sandbox.missing(file);
    let [gap] = missing.as_slice() else { panic!("{missing:?}") };
    assert!(
        gap.cause.contains("the manager died")
            && gap.from_ns.is_some()
            && gap.from_ns <= gap.until_ns,
        "{gap:?}"
    );
}

fn a_flight_recorder_resumes_and_marks_the_gap(judge: Judge) {
    let sandbox = Sandbox::default();
    let (manager, mut service) = (sandbox.manager(), sandbox.service(""));
    await_providers(&sandbox.client(), 1);
    sandbox.run_trace("start flight --trigger alert:fire -o t.fxt").succeeded();
    service.run("instant=before");
    drop(manager);
    // This comes while the recording has no manager.
    sandbox.run_trace("snapshot flight -o early.fxt").succeeded();
    await_recorded(&sandbox, &mut service);
    service.run("alert=fire");
    wait_for("the trigger's snapshot", || sandbox.files("0001.fxt").pop());
    sandbox.run_trace("stop flight").succeeded().said("the manager died 1 time");
    for file in ["early.fxt", "t-0001.fxt", "t.fxt"] {
        assert_gap(&sandbox, file);
    }
    let shape = judge.shape(sandbox.path("t.fxt"));
    assert!(shape.count("after@0") > 0 && shape.count("fire@0") == 1, "{shape:?}");
}

#[test]
fn a_flight_recorder_that_is_only_for_snapshots_resumes_each_time() {
    let sandbox = Sandbox::default();
    let mut service = sandbox.service("");
    sandbox.run_trace("start flight --buffering-mode circular -o /dev/null").succeeded();
    for _ in 0..2 {
        let socket = UnixStream::connect(sandbox.runtime_dir().join("consumer.sock")).unwrap();
        let manager = Client::over(socket).unwrap().1.wait().unwrap().pid;
        sandbox
            .run(sandbox.command("sh").args(["-c", &format!("kill -KILL {manager}")]))
            .succeeded();
        wait_for("the manager's end", || (!procfs::has_program(manager)).then_some(()));
        await_recorded(&sandbox, &mut service);
    }
    sandbox.run_trace("stop flight -o t.fxt").succeeded();
    assert_gap(&sandbox, "t.fxt");
}

#[test]
fn a_commands_stream_goes_on_in_a_new_file() {
    for (options, files) in
        [("", ["t.fxt", "t_2.fxt"]), ("--rotate 1MB", ["t-0001.fxt", "t-0002.fxt"])]
    {
        let sandbox = Sandbox::default();
        let manager = sandbox.manager();
        let mut service = sandbox
            .serve(&mut sandbox.recorder(&format!("-o t.fxt {options}"), "instant=before serve"));
        let client = sandbox.client();
        client.numbered(sandbox.listing().recordings[0].recording).flush().wait().unwrap();
        drop(manager);
        service.process.wait_for_text(&format!("goes on with a new one, to {}", files[1]));
        await_recorded(&sandbox, &mut service);
        let outcome = service.process.finish().exited_with(1).said("wrote 2 files");
        assert!(!outcome.stderr.contains("still running"), "{outcome:?}");
        assert_eq!(sandbox.files(".fxt"), files);
        Judge::Reader.shape(sandbox.path(files[0])).is(&[("before@0", 1)]);
        Judge::Reader.shape(sandbox.path(files[1])).has_only(&["after@0"]);
        assert_gap(&sandbox, files[1]);
    }
}

#[test]
#[ignore = "needs perf events"]
fn the_profiler_resumes_too_and_leaves_the_new_manager_out() {
    let sandbox = Sandbox::default();
    let manager = sandbox.manager();
    let mut service =
        sandbox.serve(&mut sandbox.recorder("--sample --categories misc -o t.fxt", "serve"));
    drop(manager);
    service.process.wait_for_text("goes on with a new one");
    service.run("flood");
    wait_for("samples", || {
        sandbox.run_trace(&format!("snapshot {} -o now.fxt", service.pid())).succeeded();
        let stacks = sandbox.run_trace("convert now.fxt --to folded -o -").stdout;
        stacks.contains("flood").then_some(())
    });
    service.run("calm");
    service.process.finish().exited_with(1);
    let stacks = sandbox.run_trace("convert t_2.fxt --to folded -o -").succeeded().stdout;
    assert!(stacks.lines().all(|stack| stack.starts_with("scripted")), "{stacks}");
}
