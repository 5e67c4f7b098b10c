//! tokio workers that block inside a task.

use crate::support::{EITHER, Lab, Perf};
use fxtrace_tests::{program, wait_for};
use std::process::Command;

fn recorder(lab: &Lab, way: &str) -> Command {
    let mut recorder = lab.recorder("--trigger stall:50ms --");
    recorder.arg(program("waiting-tokio")).arg(way);
    recorder
}

/// The name of the first snapshot, if there is any.
fn snapshot(lab: &Lab) -> Option<String> {
    let files = std::fs::read_dir(lab.sandbox.path(".")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("out") && name.ends_with("1.fxt")).min()
}

#[track_caller]
fn assert_stalled_in(lab: &Lab, file: &str, function: &str) {
    let stalls = &lab.report(file)["stalls"];
    assert!(stalls.to_string().contains(function), "{stalls:#}");
}

#[test]
fn a_stall_that_never_ends_fires_the_trigger_and_has_its_stack() {
    for perf in EITHER {
        let lab = Lab::new(perf, &[]);
        let running = lab.start(&mut recorder(&lab, "hang"));
        running.wait_for_text("stall:50ms");
        assert_stalled_in(&lab, &wait_for("a snapshot", || snapshot(&lab)), "await_input");
        running.finish().succeeded();
    }
}

#[test]
fn a_stall_just_before_the_program_s_end_is_saved() {
    let lab = Lab::new(Perf::AsAllowed, &[]);
    lab.sandbox.run(&mut recorder(&lab, "once")).succeeded();
    assert_stalled_in(&lab, &snapshot(&lab).unwrap(), "append_audit_log");
}

#[test]
fn blocking_in_the_ways_that_tokio_offers_is_no_stall() {
    let lab = Lab::new(Perf::AsAllowed, &[]);
    lab.sandbox.run(&mut recorder(&lab, "properly")).succeeded();
    let report = lab.report("out.fxt");
    assert!(report["waits"].to_string().contains("append_audit_log"), "{report:#}");
    assert_eq!((snapshot(&lab), report["stalls"].as_array().map(Vec::len)), (None, Some(0)));
}

#[test]
fn the_trigger_is_refused_without_waiting_stacks() {
    let lab = Lab::new(Perf::AsAllowed, &[]);
    let mut recorder = lab.sandbox.trace("record --trigger stall:50ms -o out.fxt -- true");
    lab.sandbox.run(&mut recorder).exited_with(1).said("needs --sample");
}
