//! Spans that never end: their process does, or a snapshot comes first.

use crate::read::{Trace, record};
use crate::stage::{Stage, await_providers, patient};
use fxtrace_format::conventions::STILL_OPEN;
use fxtrace_manager::Config;
use fxtrace_manager::protocol::BufferingMode;
use fxtrace_tests::{Perfetto, Sandbox, wait_for};
use std::fs::File;

#[test]
fn spans_stop_unfinished_when_their_process_ends() {
    let sandbox = Sandbox::default();
    let (_manager, client) = (sandbox.manager(), sandbox.client());
    for (mode, death) in [(BufferingMode::Streaming, "exit=0"), (BufferingMode::Circular, "kill")] {
        let recording = sandbox.recording(&client, Config { mode, ..Config::default() }, "t.fxt");
        let mut service = sandbox.service("");
        await_providers(&client, 1);
        service.run("open=outer open=inner async=request instant=last");
        service.send(death);
        service.process.finish();
        recording.flush().wait().unwrap();
        let mut later = sandbox.service("");
        await_providers(&client, 1);
        later.run("instant=later");
        recording.terminate().wait().unwrap();
        let trace = Trace::read(sandbox.path("t.fxt"));
        let death = trace.one("last").time_ns..trace.one("later").time_ns;
        for span in ["outer", "inner", "request"].map(|name| trace.one(name)) {
            assert!(span.is_unfinished && death.contains(&span.end_ns.unwrap()), "{span:?}");
        }
        assert!(trace.all(STILL_OPEN).is_empty());
        later.process.finish();
        await_providers(&client, 0);
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_shows_them_ended_and_marked() {
    let (sandbox, _) = record("", "$0 dies exit; $0 dies abort; $0 dies exec");
    let marked = "select count(*) from slice where dur >= 0 and extract_arg(arg_set_id, 'fxtrace.unfinished')";
    let open = "select count(*) from slice where dur < 0";
    assert_eq!(Perfetto::new(sandbox.path("t.fxt")).numbers([marked, open]), [9, 0]);
}

#[test]
fn a_snapshot_of_a_silent_program_shows_its_spans_open_until_that_moment() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let config = Config { mode: BufferingMode::Circular, ..Config::default() };
    let recording = client.record(patient(config)).wait().unwrap();
    service.run("async=request open=stuck");
    let asked_ns = fxtrace_ipc::clock::trace_time_ns();
    let file = File::create(sandbox.path("t.fxt")).unwrap();
    recording.snapshot(file, false, Vec::new()).wait().unwrap();
    let trace = Trace::read(sandbox.path("t.fxt"));
    assert_eq!([trace.one("request").end_ns, trace.one("stuck").end_ns], [None, None]);
    let note = trace.one(STILL_OPEN);
    assert!(note.time_ns >= asked_ns && note.thread.pid == u64::from(service.pid()));
}

#[test]
fn triggers_that_match_nothing_are_named() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let triggers = ["span:outer:1h", "span:outre:1h", "alert:late", "alert:never", "crash"];
    let triggers = triggers.map(|text| text.parse().unwrap()).to_vec();
    let recording =
        client.record(patient(Config { triggers, ..Config::default() })).wait().unwrap();
    service.run("work=1 alert=late");
    let summary = wait_for("the alert", || {
        recording.status().wait().ok().filter(|it| it.known_names.contains(&"late".to_owned()))
    });
    let unmatched: Vec<_> = summary.unmatched_triggers.iter().map(ToString::to_string).collect();
    assert_eq!(unmatched, ["span:outre:1h", "alert:never"]);
    assert_eq!(summary.known_names, ["inner", "late", "outer"]);
}

#[test]
fn triggers_that_cannot_be_parsed_are_named() {
    for text in ["span:request", "span:request{status>high}:250ms", "slow"] {
        let error = serde_json::from_value::<Config>(serde_json::json!({ "triggers": [text] }));
        assert!(error.unwrap_err().to_string().contains(text));
    }
    assert!("span:GET /users/{id}:1s".parse::<fxtrace_manager::protocol::Trigger>().is_ok());
}
