//! The file itself says what it lacks.

use crate::read::Trace;
use crate::stage::{Stage, await_providers, patient};
use fxtrace_format::conventions::{Completeness, DROPPED_EVENTS, MISSING};
use fxtrace_manager::protocol::{BufferingMode, DropCause, Ending, State};
use fxtrace_manager::{Compression, Config};
use fxtrace_tests::{Perfetto, Sandbox, program, wait_for};
use std::fs::File;

/// Streams to `name` through a manager whose files may have only so many blocks of 512 bytes.
fn record_until_the_file_is_full(name: &str, blocks: u32) -> Sandbox {
    let sandbox = Sandbox::default();
    let script = format!("ulimit -f {blocks}; exec \"$0\" manager");
    let manager =
        sandbox.spawn(sandbox.command("sh").args(["-c", &script]).arg(program("trace-under-test")));
    manager.wait_for_text("listening");
    let (mut service, client) = (sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let recording = client.record(patient(Config::default())).wait().unwrap();
    let file = File::create(sandbox.path(name)).unwrap();
    recording.write_to(file, Compression::of_name(name.as_ref())).wait().unwrap();
    wait_for("the file to fill", || {
        service.run("work=200");
        recording.flush().wait().is_err().then_some(())
    });
    sandbox
}

#[test]
fn a_file_that_could_not_grow_says_so() {
    for name in ["t.fxt", "t.fxt.gz", "t.fxt.zst"] {
        let trace = Trace::read(record_until_the_file_is_full(name, 64).path(name));
        let [missing] = &trace.missing[..] else { panic!("{:?}", trace.missing) };
        assert!(missing.cause.contains("File too large"), "{missing}");
        // The note does not stretch the trace.
        let last_ns = trace.all("outer").iter().filter_map(|span| span.end_ns).max();
        let still_open =
            trace.all(fxtrace_format::conventions::STILL_OPEN).last().map(|it| it.time_ns);
        assert_eq!(Some(trace.one(MISSING).time_ns), last_ns.max(still_open));
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_shows_that_note() {
    let sandbox = record_until_the_file_is_full("t.fxt", 64);
    let query = format!("select count(*) from slice where name = '{MISSING}'");
    assert_eq!(Perfetto::new(sandbox.path("t.fxt")).numbers([&query]), [1]);
}

#[test]
fn a_file_says_whether_its_manager_finished_it() {
    let sandbox = Sandbox::default();
    let (manager, mut service, client) = (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let recording = sandbox.recording(&client, Config::default(), "t.fxt");
    service.run("work=1");
    let flushed_bytes = recording.flush().wait().unwrap().output_bytes;
    assert_eq!(Trace::read(sandbox.path("t.fxt")).completeness, Some(Completeness::Complete));
    service.run("work=1");
    wait_for("more events", || {
        (recording.status().wait().unwrap().written_bytes > flushed_bytes).then_some(())
    });
    drop(manager);
    assert_eq!(Trace::read(sandbox.path("t.fxt")).completeness, Some(Completeness::Growing));
}

#[test]
fn a_file_at_its_maximum_size_says_so() {
    let sandbox = Sandbox::default();
    sandbox.record("--max-size 16KiB -o t.fxt", "work=10000").succeeded();
    assert!(Trace::read(sandbox.path("t.fxt")).missing[0].cause.contains("maximum size"));
    assert!(sandbox.path("t.fxt").metadata().unwrap().len() <= 16 << 10);
}

#[test]
fn a_full_oneshot_buffer_is_the_cause_of_its_drops_and_ends_the_trace() {
    let sandbox = Sandbox::default();
    let options = "--buffering-mode oneshot --buffer-size 64KiB -o t.fxt";
    sandbox.record(options, "open=all work=20000 close").succeeded();
    let summary = sandbox.summary();
    let drops: Vec<_> = summary.drops.iter().map(|drops| (drops.cause, drops.count)).collect();
    assert_eq!(drops, [(DropCause::RecordingBufferFull, summary.total().dropped)]);
    let trace = Trace::read(sandbox.path("t.fxt"));
    let kept = trace.events.iter().filter(|event| event.name != DROPPED_EVENTS);
    let last_ns = kept.map(|event| event.end_ns.unwrap_or(event.time_ns)).max();
    assert_eq!(Some(trace.one(DROPPED_EVENTS).time_ns), last_ns);
}

#[test]
fn a_buffer_that_cannot_be_written_outlasts_its_owner_for_another_try() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, owner) = (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&owner, 1);
    let (name, mode) = (Some("kept".to_owned()), BufferingMode::Circular);
    let config = Config { name, mode, keep_unwritten: true, ..Config::default() };
    let recording = owner.record(patient(config)).wait().unwrap();
    service.run("instant=precious");
    let full = || File::options().write(true).open("/dev/full").unwrap();
    let failed = recording.terminate_to(full(), false).wait().unwrap();
    assert!(failed.buffer_kept && matches!(failed.ending, Some(Ending::WriteError { .. })));
    assert!(recording.terminate().wait().unwrap().buffer_kept);
    drop((recording, owner));

    let recording = sandbox.client().named("kept");
    assert!(recording.start(false).wait().is_err());
    assert!(recording.terminate_to(full(), false).wait().unwrap().buffer_kept);
    let file = File::create(sandbox.path("t.fxt")).unwrap();
    let saved = recording.terminate_to(file, false).wait().unwrap();
    assert_eq!((saved.state, saved.buffer_kept), (State::Terminated, false));
    Trace::read(sandbox.path("t.fxt")).one("precious");
}
