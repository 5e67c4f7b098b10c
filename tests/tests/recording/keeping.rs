//! No trace is lost to another recording, to an empty one, or to an output that fails.

use crate::shape::Judge;
use crate::stage::{Service, Stage, await_providers, interrupt};
use fxtrace_tests::{Running, Sandbox, program, wait_for};
use std::fs;
use std::os::unix::fs::symlink;

const IN_USE: &str = "another recording or command is writing it";

fn with_service(sandbox: &Sandbox) -> (Running, Service) {
    let both = (sandbox.manager(), sandbox.service(""));
    await_providers(&sandbox.client(), 1);
    both
}

#[test]
fn an_output_that_another_recording_is_writing_is_refused() {
    for (options, file) in
        [("", "t.fxt"), ("--buffering-mode circular", "t.fxt"), ("--rotate 1MB", "t-0001.fxt")]
    {
        let sandbox = Sandbox::default();
        let (_manager, mut service) = with_service(&sandbox);
        // What a killed recording leaves is in nobody's way.
        fs::write(sandbox.path("t.fxt.partial"), "left over").unwrap();
        symlink(file, sandbox.path("link")).unwrap();
        let first = sandbox.attach(&format!("-o t.fxt {options}"));
        for line in [
            format!("record -o t.fxt {options} -- true"),
            format!("start second -o {file}"),
            format!("record -o /dev/null --summary-json {file} -- true"),
            "record -o link -- true".to_owned(),
        ] {
            sandbox.run_trace(&line).exited_with(1).said(IN_USE);
        }
        service.run("instant=first");
        interrupt(first).succeeded();
        Judge::Reader.shape(sandbox.path(file)).is(&[("first@0", 1)]);
        assert_eq!(sandbox.files(".partial"), ["t.fxt.partial"]);
        sandbox.record(&format!("-o {file}"), "work=1").succeeded();
    }
}

#[test]
fn an_output_that_is_the_command_or_the_summary_is_refused() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("job"), "exit 0").unwrap();
    symlink("new.fxt", sandbox.path("link")).unwrap();
    let path = format!("/usr/bin:/bin:{}", sandbox.path("").display());
    for (line, reason) in [
        ("-o job -- ./job", "job: it is the command"),
        ("-o ./job -- job", "it is the command"),
        ("--summary-json job -- ./job", "it is the command"),
        ("-o job -- sh job", "it is an argument of the command"),
        ("-o new.fxt --summary-json ./new.fxt -- true", "both the trace and --summary-json"),
        ("-o new.fxt --summary-json link -- true", "both the trace and --summary-json"),
        ("-o - --summary-json /dev/stdout -- true", "both the trace and --summary-json"),
    ] {
        sandbox
            .run(sandbox.trace(&format!("record {line}")).env("PATH", &path))
            .exited_with(1)
            .said(reason);
    }
    assert_eq!(fs::read_to_string(sandbox.path("job")).unwrap(), "exit 0");
    assert!(sandbox.files(".fxt").is_empty());
    sandbox.run_trace("record -o /dev/null --summary-json /dev/null -- true").succeeded();
}

#[test]
fn a_recording_that_nobody_joined_leaves_an_earlier_file_alone() {
    for mode in ["streaming", "circular"] {
        let sandbox = Sandbox::default();
        fs::write(sandbox.path("t.fxt"), "earlier").unwrap();
        let options = format!("--buffering-mode {mode} -o");
        sandbox.run_trace(&format!("start empty {options} other.fxt")).succeeded();
        sandbox.run_trace(&format!("start same {options} t.fxt")).succeeded();
        for line in [
            "stop same",
            &format!("record {options} t.fxt -- true"),
            "snapshot empty -o t.fxt",
            "stop empty -o t.fxt",
        ] {
            sandbox.run_trace(line).succeeded().said("t.fxt is left as it was");
            assert_eq!(fs::read_to_string(sandbox.path("t.fxt")).unwrap(), "earlier");
        }
        assert!(sandbox.files(".partial").is_empty());
        sandbox.record(&format!("{options} t.fxt"), "instant=new").succeeded();
        Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("new@0", 1)]);
    }
}

#[test]
fn a_stream_replaces_an_earlier_file_once_somebody_has_joined() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    fs::write(sandbox.path("t.fxt"), "earlier").unwrap();
    sandbox.run_trace("start stream -o t.fxt").succeeded();
    sandbox.run_trace("snapshot stream -o empty.fxt").succeeded();
    Judge::Reader.shape(sandbox.path("empty.fxt")).is(&[]);
    let _service = sandbox.service("");
    wait_for("the new file", || sandbox.files(".partial").is_empty().then_some(()));
    sandbox.run_trace("stop stream -o ./t.fxt").succeeded().said("wrote");
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[]);
}

#[test]
fn a_buffer_that_cannot_be_written_is_kept_for_another_try() {
    for (start, failing_stop, retry) in [
        ("-o t.fxt", "-o /dev/full", ""),
        ("-o other.fxt", "-o /dev/full", "-o t.fxt"),
        ("-o /dev/full", "", "-o t.fxt"),
    ] {
        let sandbox = Sandbox::default();
        let (_manager, mut service) = with_service(&sandbox);
        sandbox.run_trace(&format!("start flight --buffering-mode circular {start}")).succeeded();
        service.run("work=3");
        sandbox.run_trace("stop flight -o absent/t.fxt").exited_with(1).said("No such file");
        for _ in 0..2 {
            let stop = sandbox.run_trace(&format!("stop flight {failing_stop}")).exited_with(1);
            assert!(!stop.stderr.contains("wrote"), "{stop:?}");
        }
        sandbox.run_trace("list").said("flight (unwritten");
        sandbox.run_trace(&format!("stop flight {retry}")).succeeded().said("t.fxt");
        Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 3), ("inner@1", 3)]);
        assert!(sandbox.listing().recordings.is_empty() && sandbox.files(".partial").is_empty());
    }
}

#[test]
fn the_buffer_of_a_foreground_recording_is_kept_too() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    let recorder =
        sandbox.spawn(&mut sandbox.recorder("--buffering-mode circular -o /dev/full", "work=3"));
    let stop = format!("stop {}", recorder.child.id());
    recorder.finish().exited_with(1).said("No space left").said(&format!("trace {stop} -o FILE"));
    sandbox.run_trace(&format!("{stop} -o t.fxt")).succeeded();
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 3), ("inner@1", 3)]);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_costs_a_flight_recorder_nothing_and_a_stream_says_what_it_lacks() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    let script = r#"mkdir disk; mount -t tmpfs -o size=1m none disk
        "$0" record --buffering-mode circular -o disk/t.fxt -- "$1" work=30000 & wait $!; echo status $? [$(ls disk)]
        "$0" stop $! -o t.fxt; "$0" record -o disk/t.fxt -- "$1" work=300000; cp disk/t.fxt stream.fxt"#;
    let mut command = sandbox.command("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .args([program("trace-under-test"), program("scripted")]);
    sandbox.run(&mut command).succeeded().said("the disk is almost full").said("status 1 []");
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 30_000), ("inner@1", 30_000)]);
    let missing = sandbox.missing("stream.fxt");
    assert!(missing.iter().any(|it| it.cause.contains("disk")), "{missing:?}");
}

#[test]
fn a_buffer_is_saved_although_the_folder_of_its_file_was_deleted() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = with_service(&sandbox);
    fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.run_trace("start flight --buffering-mode circular -o out/t.fxt").succeeded();
    service.run("instant=kept");
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.run_trace("stop flight").succeeded();
    Judge::Reader.shape(sandbox.path("out/t.fxt")).is(&[("kept@0", 1)]);
}

#[test]
fn a_flight_recorder_is_saved_and_stopped_after_its_runtime_folder_was_deleted() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = with_service(&sandbox);
    sandbox.run_trace("start flight --buffering-mode circular -o t.fxt").succeeded();
    // Each command comes at once, and `list` would start a manager if it found none.
    for (line, answer) in
        [("list", "flight"), ("snapshot flight -o now.fxt", "now.fxt"), ("stop flight", "t.fxt (")]
    {
        service.run("instant=kept");
        // The manager may be putting files back meanwhile.
        wait_for("the deletion", || fs::remove_dir_all(sandbox.runtime_dir()).ok());
        sandbox.run_trace(line).succeeded().said(answer);
    }
    Judge::Reader.shape(sandbox.path("now.fxt")).is(&[("kept@0", 2)]);
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("kept@0", 3)]);
}
