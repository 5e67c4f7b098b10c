//! Snapshots that rare events ask for.

use crate::shape::Judge;
use crate::stage::{Service, Stage, freeze};
use fxtrace_format::conventions::TRIGGER;
use fxtrace_manager::protocol::{Event, Trigger};
use fxtrace_tests::{Sandbox, wait_for};

judged!(an_alert_saves_a_marked_snapshot_and_recording_goes_on, a_span_fires_even_if_it_never_ends);

fn launch(sandbox: &Sandbox, options: &str) -> Service {
    sandbox.serve(&mut sandbox.recorder(&format!("-o t.fxt {options}"), "serve"))
}

fn an_alert_saves_a_marked_snapshot_and_recording_goes_on(judge: Judge) {
    let sandbox = Sandbox::default();
    // The alert's own category is not recorded.
    let mut service = launch(&sandbox, "--trigger alert:fire --categories db --keep 2");
    for round in 1..=3 {
        service.run("work=1 alert=other alert=fire");
        service.process.wait_for_text(&format!("saved t-000{round}.fxt: alert:fire in pid"));
    }
    service.process.finish().succeeded();
    assert_eq!(sandbox.files(".fxt"), ["t-0002.fxt", "t-0003.fxt", "t.fxt"]);
    assert_eq!(judge.shape(sandbox.path("t-0002.fxt")).is(&[("inner@0", 2)]).notes[TRIGGER], 1);
    sandbox.run_trace("dump t-0002.fxt").succeeded().said("alert:fire");
}

fn a_span_fires_even_if_it_never_ends(judge: Judge) {
    for step in ["open", "async"] {
        let sandbox = Sandbox::default();
        let outcome = sandbox.record(
            "-o t.fxt --trigger span:stuck:100ms --on-trigger stop",
            &format!("open=other close {step}=stuck park"),
        );
        outcome.succeeded().said("span:stuck:100ms");
        assert_eq!(sandbox.files(".fxt"), ["t-0001.fxt"]);
        assert_eq!(
            judge.shape(sandbox.path("t-0001.fxt")).is(&[("other@0", 1), ("stuck@0!", 1)]).notes
                [TRIGGER],
            1
        );
    }
}

#[test]
fn a_span_fires_by_its_length() {
    for (threshold, files) in [("1ns", 2), ("1h", 1)] {
        for steps in ["open=job work=100 close", "async=job work=100 async-close"] {
            let sandbox = Sandbox::default();
            sandbox.record(&format!("-o t.fxt --trigger span:job:{threshold}"), steps).succeeded();
            assert_eq!(sandbox.files(".fxt").len(), files, "{threshold} {steps}");
        }
    }
}

#[test]
fn a_burst_is_one_snapshot_that_includes_what_came_after() {
    let sandbox = Sandbox::default();
    let mut service = launch(&sandbox, "--trigger alert:fire --after 1h");
    (0..50).for_each(|_| service.run("alert=fire"));
    service.run("instant=after");
    service.process.finish().succeeded();
    assert_eq!(sandbox.files(".fxt"), ["t-0001.fxt", "t.fxt"]);
    Judge::Reader.shape(sandbox.path("t-0001.fxt")).is(&[("fire@0", 50), ("after@0", 1)]);
}

#[test]
fn only_an_abnormal_death_is_a_crash() {
    for (end, is_crash) in [
        ("abort", true),
        ("segfault", true),
        ("kill", true),
        ("panic", true),
        ("exit=3", false),
        ("work=0", false),
    ] {
        let sandbox = Sandbox::default();
        sandbox.record("-o t.fxt --trigger crash", &format!("instant=before {end}"));
        assert_eq!(sandbox.files("0001.fxt").len(), usize::from(is_crash), "{end}");
    }
}

#[test]
fn a_crash_in_a_running_service_is_saved_in_the_background() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
    crate::stage::await_providers(&sandbox.client(), 1);
    sandbox.run_trace("start watch --trigger crash -o t.fxt").succeeded();
    service.send("open=doomed abort");
    wait_for("the snapshot", || sandbox.files("0001.fxt").pop());
    sandbox.run_trace("stop watch").succeeded();
    assert_eq!(
        Judge::Reader.shape(sandbox.path("t-0001.fxt")).is(&[("doomed@0!", 1)]).notes[TRIGGER],
        1
    );
}

#[test]
fn a_trigger_just_before_a_stop_still_gets_its_snapshot() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
    crate::stage::await_providers(&sandbox.client(), 1);
    sandbox.run_trace("start watch --trigger alert:fire --after 1h -o t.fxt").succeeded();
    service.run("alert=fire");
    sandbox.run_trace("stop watch").succeeded();
    assert_eq!(
        Judge::Reader.shape(sandbox.path("t-0001.fxt")).is(&[("fire@0", 1)]).notes[TRIGGER],
        1
    );
}

#[test]
fn a_snapshot_that_a_stopped_manager_holds_up_can_be_interrupted() {
    let sandbox = Sandbox::default();
    let (manager, mut service) = (sandbox.manager(), sandbox.service(""));
    let client = sandbox.client();
    crate::stage::await_providers(&client, 1);
    let mut recorder = sandbox.attach("--trigger alert:fire --after 1s -o t.fxt");
    let mut events = client.events();
    client.watch().wait().unwrap();
    service.run("alert=fire");
    events.find(|event| matches!(event, Event::Triggered { .. })).unwrap();
    // By this reply, the recorder has been sent that event too.
    client.list().wait().unwrap();
    freeze(&manager);
    wait_for("the snapshot", || {
        sandbox.files("").iter().any(|it| it.contains("0001.fxt")).then_some(())
    });
    wait_for("an exit", || {
        recorder.signal("INT");
        recorder.child.try_wait().unwrap()
    });
    recorder.finish().exited_with(1).said("interrupted before");
}

#[test]
fn spaces_around_a_triggers_name_are_not_part_of_it() {
    for (typed, meant) in [("alert: fire", "alert:fire"), ("span: a b : 1 s", "span:a b:1s")] {
        assert_eq!(typed.parse::<Trigger>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_star_takes_an_alert_of_any_name() {
    for name in [String::new(), "n".repeat(300)] {
        let sandbox = Sandbox::default();
        sandbox.record("-o t.fxt --trigger alert:*", &format!("alert={name}")).succeeded();
        assert_eq!(sandbox.files(".fxt"), ["t-0001.fxt", "t.fxt"]);
    }
}
