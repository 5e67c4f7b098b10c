//! A recording's states, through the Rust client.

use crate::shape::{self, Judge};
use crate::stage::{Stage, await_providers, freeze, patient};
use fxtrace_manager::protocol::{Ending, Event, FailureKind, State, WhenFull};
use fxtrace_manager::{BufferingMode, Config};
use fxtrace_tests::{Sandbox, wait_for};

fn circular() -> Config {
    patient(Config { mode: BufferingMode::Circular, ..Config::default() })
}

#[test]
fn requests_in_the_wrong_state_get_a_typed_error() {
    let sandbox = Sandbox::default();
    let (_manager, client) = (sandbox.manager(), sandbox.client());
    let events = client.events();
    let recording = client.configure(Config::default()).wait().unwrap();
    assert_eq!(recording.stop().wait().unwrap_err().kind(), Some(FailureKind::WrongState));
    assert_eq!(recording.flush().wait().unwrap_err().kind(), Some(FailureKind::WrongState));
    assert!(recording.start(false).wait().unwrap().late.is_empty());
    assert_eq!(
        recording.start(false).wait().unwrap_err().to_string(),
        "cannot start a recording that is running"
    );
    let output = tempfile::tempfile().unwrap();
    assert_eq!(
        recording.snapshot(output, false, Vec::new()).wait().unwrap_err().kind(),
        Some(FailureKind::WrongMode)
    );
    [recording.stop(), recording.stop(), recording.stop()]
        .into_iter()
        .for_each(|stop| drop(stop.wait().unwrap()));
    assert_eq!(recording.terminate().wait().unwrap().ending, Some(Ending::Requested));
    assert_eq!(recording.status().wait().unwrap_err().kind(), Some(FailureKind::NotFound));
    let states = events
        .map_while(|event| if let Event::State { state, .. } = event { Some(state) } else { None });
    let expected = [
        State::Starting,
        State::Running,
        State::Stopping,
        State::Stopped,
        State::Terminating,
        State::Terminated,
    ];
    assert_eq!(states.collect::<Vec<_>>(), expected);
}

#[test]
fn a_restart_keeps_or_clears_the_buffer() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    for (clear, expected) in
        [(false, &[("first@0", 1), ("second@0", 1)][..]), (true, &[("second@0", 1)])]
    {
        let recording = client.configure(circular()).wait().unwrap();
        service.run("instant=configured");
        recording.start(false).wait().unwrap();
        service.run("instant=first");
        recording.stop().wait().unwrap();
        service.run("instant=stopped");
        recording.start(clear).wait().unwrap();
        service.run("instant=second");
        shape::read(recording.into_trace().unwrap()).is(expected);
    }
}

#[test]
fn dropping_the_handle_ends_the_recording_and_an_owner_hears_of_anothers_stop() {
    let sandbox = Sandbox::default();
    let (_manager, owner, other) = (sandbox.manager(), sandbox.client(), sandbox.client());
    drop(owner.record(Config::default()).wait().unwrap());
    wait_for("it to end", || other.list().wait().unwrap().recordings.is_empty().then_some(()));

    let named = || owner.record(Config { name: Some("shared".into()), ..Config::default() }).wait();
    let (_recording, mut events) = (named().unwrap(), owner.events());
    assert_eq!(named().err().unwrap().kind(), Some(FailureKind::NameTaken));
    other.named("shared").stop().wait().unwrap();
    assert!(events.any(|event| matches!(event, Event::State { state: State::Stopped, .. })));
}

#[test]
fn a_hung_provider_is_named_at_the_start_and_collected_at_the_stop() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service("name=sleepy source=cache"), sandbox.client());
    // Only a provider with a thread has anything to answer.
    wait_for("the source", || {
        client.list().wait().unwrap().providers.pop().filter(|it| it.data_sources.len() == 2)
    });
    let recording = client.record(Config { timeout_ms: 50, ..circular() }).wait().unwrap();
    service.run("work=3 open=hung");
    freeze(&service.process);
    let impatient =
        client.configure(Config { timeout_ms: 50, ..Config::default() }).wait().unwrap();
    assert_eq!(
        impatient.start(false).wait().unwrap().late,
        [format!("sleepy (pid {})", service.pid())]
    );
    assert_eq!(recording.stop().wait().unwrap().late.len(), 1);
    shape::read(recording.into_trace().unwrap()).is(&[
        ("outer@0", 3),
        ("inner@1", 3),
        ("hung@0!", 1),
    ]);
}

#[test]
fn eight_recordings_each_get_their_own_events() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let wanted = |set: usize| {
        ["app", "db", "misc"]
            .into_iter()
            .enumerate()
            .filter(move |(bit, _)| set & 1 << bit != 0)
            .map(|(_, name)| name)
    };
    let config = |set| Config {
        categories: wanted(set).chain(["none"]).collect::<Vec<_>>().join(","),
        ..Config::default()
    };
    let recordings: Vec<_> =
        (0..8).map(|set| sandbox.recording(&client, config(set), &format!("{set}.fxt"))).collect();
    service.run("work=20000 instant=x");
    for (set, recording) in recordings.iter().enumerate() {
        recording.terminate().wait().unwrap();
        let slice = |category| match category {
            "app" => ("outer@0", 20_000),
            "db" => (if set & 1 != 0 { "inner@1" } else { "inner@0" }, 20_000),
            _ => ("x@0", 1),
        };
        Judge::Reader
            .shape(sandbox.path(format!("{set}.fxt")))
            .is(&wanted(set).map(slice).collect::<Vec<_>>());
    }
}

#[test]
fn a_recording_that_loses_its_waiting_is_told() {
    let sandbox = Sandbox::default();
    let (_manager, _service, client) = (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let waiting =
        client.record(Config { when_full: WhenFull::Wait, ..Config::default() }).wait().unwrap();
    assert!(!waiting.status().wait().unwrap().lost_waiting);
    let mut events = client.events();
    let _dropping = sandbox.client().record(Config::default()).wait().unwrap();
    assert!(events.any(|event| matches!(event, Event::LostWaiting { .. })));
}

#[test]
fn the_client_is_async_too() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut events = client.events();
        client.watch().await.unwrap();
        let recording = client.record(circular()).await.unwrap();
        service.run("alert=fire");
        while !matches!(events.receive().await.unwrap(), Event::Alert { name, .. } if name == "fire") {}
        assert_eq!(recording.terminate().await.unwrap().total().events, 1);
    });
}
