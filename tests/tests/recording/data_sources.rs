//! Data sources, and the backends besides the system's.

use crate::shape::{self, Judge};
use crate::stage::{Stage, await_providers, patient};
use fxtrace_manager::protocol::{Event, SourceState};
use fxtrace_manager::{BufferingMode, Config};
use fxtrace_tests::{Perfetto, Sandbox, program, wait_for};

fn with_sources(sources: &[&str]) -> Config {
    let data_sources = sources.iter().map(|source| source.parse().unwrap()).collect();
    patient(Config { categories: "misc".into(), data_sources, ..Config::default() })
}

#[test]
fn each_recording_gets_its_own_instance_and_output() {
    let sandbox = Sandbox::default();
    let (_manager, _service, client) =
        (sandbox.manager(), sandbox.service("source=cache"), sandbox.client());
    wait_for("the source", || {
        client.list().wait().unwrap().providers.pop().filter(|it| it.data_sources.len() == 2)
    });
    let [first, second, neither] = [&["cache=1"][..], &["cache=[2]"], &[]]
        .map(|it| client.record(with_sources(it)).wait().unwrap());
    assert_eq!(
        client.list().wait().unwrap().providers[0].data_sources[1].instances,
        [(1, SourceState::Running), (2, SourceState::Running)]
    );
    first.flush().wait().unwrap();
    shape::read(first.into_trace().unwrap()).is(&[
        ("setup 1@0", 1),
        ("start@0", 1),
        ("flush@0", 1),
        ("late stop@0", 1),
    ]);
    shape::read(second.into_trace().unwrap()).is(&[
        ("setup [2]@0", 1),
        ("start@0", 1),
        ("late stop@0", 1),
    ]);
    shape::read(neither.into_trace().unwrap()).is(&[]);
}

#[test]
fn sources_join_a_running_recording_and_namesakes_each_start_once() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let (recording, events) =
        (client.record(with_sources(&["cache"])).wait().unwrap(), client.events());
    service.run("source=cache source=cache");
    assert!(
        events
            .filter(|event| matches!(event, Event::SourceState { state: SourceState::Running, .. }))
            .nth(1)
            .is_some()
    );
    shape::read(recording.into_trace().unwrap()).is(&[
        ("setup @0", 2),
        ("start@0", 2),
        ("late stop@0", 2),
    ]);
}

#[test]
fn a_callback_that_panics_or_hangs_harms_nothing_else() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) = (
        sandbox.manager(),
        sandbox.service("source=panics source=hangs source=cache"),
        sandbox.client(),
    );
    wait_for("the sources", || {
        client.list().wait().unwrap().providers.pop().filter(|it| it.data_sources.len() == 4)
    });
    let mut events = client.events();
    let troubled = client
        .configure(Config { timeout_ms: 100, ..with_sources(&["panics", "hangs"]) })
        .wait()
        .unwrap();
    assert!(
        troubled
            .start(false)
            .wait()
            .unwrap()
            .late
            .iter()
            .any(|late| late.starts_with("data source hangs"))
    );
    assert!(
        events.any(|event| matches!(event, Event::SourceState { state: SourceState::Failed, .. }))
    );
    let healthy = client.record(with_sources(&["cache"])).wait().unwrap();
    service.run("instant=alive");
    let summary = troubled.terminate().wait().unwrap();
    assert!(
        summary.problems.iter().any(|problem| problem.contains("panicked"))
            && summary.total().events == 3,
        "{summary:?}"
    );
    shape::read(healthy.into_trace().unwrap()).is(&[
        ("setup @0", 1),
        ("start@0", 1),
        ("alive@0", 1),
        ("late stop@0", 1),
    ]);
}

#[test]
fn incremental_state_is_cleared_at_rotations_and_in_circular_mode() {
    for options in ["--rotate 64KiB", "--buffering-mode circular"] {
        let sandbox = Sandbox::default();
        let mut service = sandbox.serve(
            &mut sandbox
                .recorder(&format!("-o t.fxt --data-source cache {options}"), "source=cache serve"),
        );
        service.process.wait_for_text("source started");
        service.run("work=2000");
        service.process.wait_for_text("source cleared");
        service.process.finish().succeeded();
        assert!(
            sandbox
                .files(".fxt")
                .iter()
                .any(|file| Judge::Reader.shape(sandbox.path(file)).count("clear@0") > 0)
        );
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn the_process_source_gives_cpu_and_memory_counters() {
    let sandbox = Sandbox::default();
    let (_manager, _service, client) = (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let recording =
        sandbox.recording(&client, with_sources(&[r#"process={"period_ms": 1}"#]), "t.fxt");
    wait_for("samples", || (recording.status().wait().unwrap().total().events > 20).then_some(()));
    recording.terminate().wait().unwrap();
    let [tracks] = Perfetto::new(sandbox.path("t.fxt"))
        .rows(["select name, max(value) > 1000000 from counter join process_counter_track as track on track_id = track.id group by 1"]);
    assert_eq!(
        (tracks[0].as_str(), tracks[2].as_str(), tracks.len()),
        ("cpu:percent:0,0", "memory:resident:0,1", 3)
    );
}

#[test]
fn the_process_source_takes_no_thread() {
    let sandbox = Sandbox::default();
    let (_manager, _service, client) = (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let recording = client.record(with_sources(&[r#"process={"period_ms": 1}"#])).wait().unwrap();
    wait_for("samples", || (recording.status().wait().unwrap().total().events > 20).then_some(()));
    let pid = client.list().wait().unwrap().providers[0].pid;
    assert_eq!(std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count(), 1);
}

#[test]
fn a_program_may_bring_its_own_connection() {
    let (sandbox, elsewhere) = (Sandbox::default(), Sandbox::default());
    let (_manager, client) = (sandbox.manager(), sandbox.client());
    let step = format!("connect={}", sandbox.runtime_dir().join("provider.sock").display());
    let mut service =
        elsewhere.serve(elsewhere.command(program("scripted")).args([&step, "serve"]));
    await_providers(&client, 1);
    let recording = client
        .record(patient(Config { mode: BufferingMode::Oneshot, ..Config::default() }))
        .wait()
        .unwrap();
    service.run("instant=supplied");
    shape::read(recording.into_trace().unwrap()).is(&[("supplied@0", 1)]);
    assert!(!elsewhere.runtime_dir().exists());
}

#[test]
fn the_in_process_and_system_backends_work_together() {
    let sandbox = Sandbox::default();
    sandbox
        .record(
            "-o system.fxt --categories db,misc",
            "open=before in-process=app,misc open=both work=20000 close close in-process-end",
        )
        .succeeded();
    Judge::Reader.shape(sandbox.path("system.fxt")).is(&[
        ("before@0", 1),
        ("both@1", 1),
        ("inner@2", 20_000),
    ]);
    Judge::Reader.shape(sandbox.path("in-process.fxt")).is(&[("both@0", 1), ("outer@1", 20_000)]);
}

#[test]
fn in_process_recording_needs_no_init_and_no_folder() {
    let sandbox = Sandbox::default();
    sandbox
        .run(sandbox.command(program("scripted")).args([
            "no-init",
            "in-process=*",
            "parked-threads=3",
            "in-process-end",
        ]))
        .succeeded();
    assert_eq!(
        Judge::Reader
            .shape(sandbox.path("in-process.fxt"))
            .is(&[("outer@0", 30), ("inner@1", 30)])
            .threads,
        3
    );
    assert!(!sandbox.runtime_dir().exists());
}
