//! `trace start`, `trace snapshot` and `trace stop`.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers};
use fxtrace_ipc::procfs;
use fxtrace_tests::{Sandbox, program, wait_for};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

fn await_no_recording(sandbox: &Sandbox) {
    wait_for("the recording to end", || sandbox.listing().recordings.is_empty().then_some(()));
}

#[test]
fn a_named_recording_outlives_its_session() {
    for mode in ["circular", "streaming"] {
        let sandbox = Sandbox::default();
        let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
        await_providers(&sandbox.client(), 1);
        let starter = sandbox.spawn(
            sandbox
                .trace(&format!("start flight --buffering-mode {mode} -o rest.fxt"))
                .process_group(0),
        );
        let hang_up = format!("kill -HUP -{}", starter.child.id());
        starter.finish().succeeded();
        // Nothing is left in the group that a logout would signal.
        sandbox.run(sandbox.command("sh").args(["-c", &hang_up])).exited_with(1);
        sandbox.run_trace("start flight").exited_with(1).said("already running");

        service.run("instant=first");
        sandbox.run_trace("snapshot flight -o now.fxt").succeeded();
        service.run("instant=second");
        sandbox.run_trace("stop flight").succeeded().said("rest.fxt");
        Judge::Reader.shape(sandbox.path("now.fxt")).is(&[("first@0", 1)]);
        Judge::Reader.shape(sandbox.path("rest.fxt")).is(&[("first@0", 1), ("second@0", 1)]);
        sandbox.run_trace("stop flight").exited_with(1).said("no recording called 'flight'");
        assert_eq!(sandbox.files(".fxt"), ["now.fxt", "rest.fxt"]);
    }
}

#[test]
fn stop_can_name_the_file_and_ends_a_launched_command() {
    let sandbox = Sandbox::default();
    let mut start = sandbox.trace("start flight --buffering-mode circular --");
    sandbox.run(start.arg(program("scripted")).args(["work=2", "park"])).succeeded();
    let pid = wait_for("its events", || {
        sandbox.listing().recordings[0].providers.pop().filter(|it| it.counts.events == 4)
    })
    .pid;
    sandbox.run_trace("stop flight -o last.fxt.gz").succeeded();
    Judge::Reader.shape(sandbox.path("last.fxt.gz")).is(&[("outer@0", 2), ("inner@1", 2)]);
    assert!(sandbox.files(".fxt").is_empty() && sandbox.files(".partial").is_empty());
    wait_for("the command to end", || (!procfs::has_program(pid as u32)).then_some(()));
}

#[test]
#[ignore = "needs script from util-linux"]
fn a_recording_its_manager_and_its_command_survive_a_closed_terminal() {
    let sandbox = Sandbox::default();
    let login =
        r#""$TRACE" start flight -o t.fxt -- "$SCRIPTED" work=1 park; echo "shell $$."; sleep 600"#;
    // The tests themselves may run under `nohup`.
    let mut terminal = sandbox.command("env");
    terminal.args(["--default-signal=HUP", "script"]);
    terminal.args(["-qfc", login, "/dev/null"]).env("SHELL", "/bin/sh").stdin(Stdio::piped());
    terminal.env("TRACE", program("trace-under-test")).env("SCRIPTED", program("scripted"));
    let terminal = sandbox.spawn(&mut terminal);
    let shell: u32 = wait_for("the start", || {
        terminal.stdout().split_once("shell ")?.1.split_once('.')?.0.parse().ok()
    });
    drop(terminal);
    wait_for("the hang-up", || (!procfs::has_program(shell)).then_some(()));

    wait_for("its events", || (sandbox.listing().recordings[0].total().events == 2).then_some(()));
    assert_eq!(sandbox.listing().providers.len(), 1);
    let stop = sandbox.run_trace("stop flight").succeeded();
    assert!(!stop.stderr.contains("already ended"), "{stop:?}");
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 1), ("inner@1", 1)]);
}

#[test]
fn a_stop_after_the_command_has_exited_says_so_and_names_the_file() {
    let sandbox = Sandbox::default();
    let manager = sandbox.manager();
    let mut start = sandbox.trace("start a/b -o t.fxt --summary-json missing/s.json --");
    sandbox.run(start.arg(program("scripted")).args(["work=2", "exit=3"])).succeeded();
    await_no_recording(&sandbox);
    drop(manager);
    let file = sandbox.path("t.fxt").canonicalize().unwrap();
    for (line, status) in [("snapshot a/b", 1), ("stop a/b -o other.fxt", 1), ("stop a/b", 0)] {
        sandbox
            .run_trace(line)
            .exited_with(status)
            .said("'a/b' has already ended with its command (exit status: 3)")
            .said(&format!("wrote {}", file.display()));
    }
    sandbox.run_trace("stop a/b").exited_with(1).said("no recording called 'a/b'");
    assert_eq!(sandbox.files(".fxt"), ["t.fxt"]);
    Judge::Reader.shape(file).is(&[("outer@0", 2), ("inner@1", 2)]);
    assert!(fs::read_to_string(sandbox.path("t.fxt.log")).unwrap().contains("missing/s.json"));
}

#[test]
fn a_stop_after_a_failure_gives_its_cause() {
    let sandbox = Sandbox::default();
    let manager = sandbox.manager();
    sandbox.run_trace("start killed -o killed.fxt").succeeded();
    let kill = format!("kill -KILL {}", sandbox.listing().recordings[0].owner_pid);
    sandbox.run(sandbox.command("sh").args(["-c", &kill])).succeeded();
    await_no_recording(&sandbox);
    sandbox.run_trace("stop killed").exited_with(1).said("was killed").said("killed.fxt");

    sandbox.run_trace("start orphan -o /dev/null").succeeded();
    drop(manager);
    sandbox.run_trace("stop orphan").exited_with(1).said("the manager has gone away");
}

#[test]
fn a_stop_names_the_files_that_were_kept() {
    let sandbox = Sandbox::default();
    let mut start = sandbox.trace("start flight --rotate 64KiB --keep 1 -o t.fxt --");
    sandbox.run(start.arg(program("scripted")).args(["work=5000", "park"])).succeeded();
    wait_for("a rotation", || (sandbox.listing().recordings[0].rotations > 0).then_some(()));
    let stop = sandbox.run_trace("stop flight").succeeded().said(&sandbox.files(".fxt")[0]);
    assert!(!stop.stderr.contains("t-0001.fxt"), "{stop:?}");
}

#[test]
fn a_failed_device_gets_no_log_beside_it() {
    let sandbox = Sandbox::default();
    std::os::unix::fs::symlink("/dev/full", sandbox.path("device")).unwrap();
    sandbox.run_trace("start flight -o device").succeeded();
    sandbox.run_trace("stop flight").exited_with(1).said("No space left");
    assert!(sandbox.files(".log").is_empty());
}
