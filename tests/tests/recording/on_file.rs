//! `--on-file`.

use crate::shape::Judge;
use crate::stage::Stage;
use fxtrace_tests::{Sandbox, program, wait_for};
use std::fs;
use std::process::Command;

/// Copies its file to `sent/`, once the file `go` exists.
const SEND: &str =
    r#"sh -c 'until [ -e go ] || [ ! -d sent ]; do sleep 0.02; done; cp "$1" sent/' sh"#;

fn with_command(sandbox: &Sandbox, line: &str, on_file: &str, steps: &str) -> Command {
    fs::create_dir_all(sandbox.path("sent")).unwrap();
    let mut command = sandbox.trace(line);
    command.args(["--on-file", on_file, "--"]).arg(program("scripted"));
    command.args(steps.split_whitespace());
    command
}

fn release(sandbox: &Sandbox) {
    fs::write(sandbox.path("go"), "").unwrap();
}

fn sent(sandbox: &Sandbox) -> Vec<String> {
    let names = fs::read_dir(sandbox.path("sent")).unwrap();
    let mut names: Vec<_> =
        names.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn spans_sent(sandbox: &Sandbox) -> i64 {
    let count = |name| Judge::Reader.shape(sandbox.path("sent").join(name)).count("outer@0");
    sent(sandbox).iter().map(count).sum()
}

#[test]
fn each_rotated_file_is_whole_when_the_command_gets_it() {
    let sandbox = Sandbox::default();
    let line = "record -o t.fxt.gz --rotate 256KiB";
    sandbox.run(&mut with_command(&sandbox, line, "cp {} sent/", "work=50000")).succeeded();
    assert!(sent(&sandbox).len() > 5);
    assert_eq!((sent(&sandbox), spans_sent(&sandbox)), (sandbox.files(".fxt.gz"), 50_000));
}

#[test]
fn a_slow_command_holds_nothing_up_and_loses_nothing() {
    let sandbox = Sandbox::default();
    let line = "record -o t.fxt --rotate 256KiB --keep 2";
    let recorder = sandbox.spawn(&mut with_command(&sandbox, line, SEND, "work=50000"));
    recorder.wait_for_text("waiting for --on-file");
    let all = sandbox.files(".fxt");
    assert!(all.len() > 5);
    release(&sandbox);
    recorder.finish().succeeded();
    assert_eq!(sandbox.files(".fxt"), all[all.len() - 2..]);
    assert_eq!((sent(&sandbox), spans_sent(&sandbox)), (all, 50_000));
}

#[test]
fn a_file_on_which_the_command_failed_is_kept_and_named() {
    let sandbox = Sandbox::default();
    let fails_once = r#"sh -c 'case "$1" in *0002.fxt) echo no route; exit 3;; esac' sh"#;
    let line = "record -o t.fxt --rotate 256KiB --keep 1";
    let outcome = sandbox.run(&mut with_command(&sandbox, line, fails_once, "work=50000"));
    let outcome = outcome.exited_with(1).said("t-0002.fxt (exit status: 3)");
    assert!(outcome.stderr.contains("no route") && outcome.stdout.is_empty());
    let files = sandbox.files(".fxt");
    assert!(files.len() == 2 && files[0] == "t-0002.fxt", "{files:?}");
}

#[test]
fn the_command_goes_on_after_an_interrupt_or_a_kill() {
    for signal in ["INT", "KILL"] {
        let sandbox = Sandbox::default();
        let line = "record -o t.fxt --rotate 256KiB --keep 1";
        let recorder = sandbox.spawn(&mut with_command(&sandbox, line, SEND, "work=20000"));
        recorder.wait_for_text("waiting for --on-file");
        recorder.signal(signal);
        let outcome = recorder.finish();
        assert_eq!(outcome.stderr.contains("goes on by itself"), signal == "INT");
        release(&sandbox);
        let is_sent = |name: &String| {
            fs::read(sandbox.path(name)).ok() == fs::read(sandbox.path("sent").join(name)).ok()
        };
        wait_for("the copies", || sandbox.files(".fxt").iter().all(is_sent).then_some(()));
        assert_eq!(spans_sent(&sandbox), 20_000);
    }
}

#[test]
fn snapshots_are_sent_while_the_recording_runs() {
    let sandbox = Sandbox::default();
    let line = "record -o t.fxt --trigger alert:fire";
    let mut service = sandbox.serve(&mut with_command(&sandbox, line, "cp -t sent", "serve"));
    service.run("work=3 alert=fire");
    wait_for("the snapshot", || (sent(&sandbox) == ["t-0001.fxt"]).then_some(()));
    service.process.finish().succeeded();
    assert_eq!((sent(&sandbox), spans_sent(&sandbox)), (sandbox.files(".fxt"), 6));
}

#[test]
fn a_path_stays_one_argument_whatever_it_holds() {
    let (sandbox, name) = (Sandbox::default(), "-n $(touch run-as-code); 'a\"\n.fxt");
    fs::create_dir(sandbox.path("sent")).unwrap();
    let mut command = sandbox.trace("record");
    command.args([&format!("--output={name}"), "--on-file", "cp {} sent", "--"]);
    sandbox.run(command.arg(program("scripted")).arg("work=1")).succeeded();
    assert_eq!(sent(&sandbox), [name]);
    assert!(!sandbox.path("run-as-code").exists());
}

#[test]
fn in_the_background_output_and_failures_go_to_the_log() {
    let sandbox = Sandbox::default();
    let fails = "sh -c 'echo no route; exit 3'";
    sandbox.run(&mut with_command(&sandbox, "start job -o t.fxt", fails, "work=1")).succeeded();
    let has_both = |log: &String| log.contains("no route") && log.contains("exit status: 3");
    wait_for("the log", || fs::read_to_string(sandbox.path("t.fxt.log")).ok().filter(has_both));
    sandbox.run_trace("stop job").said("--on-file");
}

#[test]
fn the_command_is_no_part_of_the_recording() {
    let sandbox = Sandbox::default();
    let traced = format!("sh -c '{} open=uploading close'", program("scripted").display());
    let line = "record -o t.fxt --rotate 256KiB --summary-json summary.json";
    let outcome = sandbox.run(&mut with_command(&sandbox, line, &traced, "work=50000")).succeeded();
    assert_eq!(sandbox.summary().providers.len(), 1);
    assert!(!outcome.stderr.contains("still running"));
}

#[test]
fn a_command_that_cannot_work_is_refused_before_recording() {
    let sandbox = Sandbox::default();
    for (output, command, cause) in [
        ("t.fxt", "no-such-uploader", "no such program"),
        ("t.fxt", "gzip {} && rm {}", "no shell runs the command"),
        ("t.fxt", "sh -c 'cp {} sent'", "a word of its own"),
        ("t.fxt", "cp 'unclosed", "missing closing quote"),
        ("t.fxt", " ", "name a program"),
        ("-", "true", "regular file"),
    ] {
        let line = format!("record -o {output}");
        let outcome = sandbox.run(&mut with_command(&sandbox, &line, command, ""));
        assert!(!outcome.said(cause).status.success());
    }
    assert!(sandbox.files(".fxt").is_empty());
}
