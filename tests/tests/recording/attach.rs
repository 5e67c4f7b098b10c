//! Recording programs that are already running, through managers that come and go.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers, freeze, interrupt};
use fxtrace_ipc::{PROTOCOL_VERSION, procfs};
use fxtrace_manager::Config;
use fxtrace_tests::{Sandbox, program, wait_for};
use std::fs;
use std::io::Write;

judged!(
    running_programs_are_recorded_although_no_manager_ran,
    a_stopped_or_killed_manager_never_holds_a_program
);

fn running_programs_are_recorded_although_no_manager_ran(judge: Judge) {
    let sandbox = Sandbox::default();
    let mut early = sandbox.service("open=before work=5");
    let recorder = sandbox.attach("-o t.fxt --categories db,misc");
    let mut late = sandbox.service("");
    await_providers(&sandbox.client(), 2);
    early.run("work=2 close instant=early");
    late.run("instant=late");
    interrupt(recorder).succeeded();
    assert_eq!(
        judge
            .shape(sandbox.path("t.fxt"))
            .is(&[("inner@0", 2), ("early@0", 1), ("late@0", 1)])
            .processes,
        2
    );
}

#[test]
fn pid_takes_descendants_and_ends_with_them() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    let mut child = sandbox
        .serve(sandbox.command("sh").args(["-c", r#""$0" serve; true"#]).arg(program("scripted")));
    let mut other = sandbox.service("");
    await_providers(&sandbox.client(), 2);
    let recorder = sandbox.attach(&format!("-o t.fxt --pid {}", child.pid()));
    child.run("instant=child");
    other.run("instant=other");
    child.process.finish().succeeded();
    recorder.finish().succeeded();
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("child@0", 1)]);
}

fn a_stopped_or_killed_manager_never_holds_a_program(judge: Judge) {
    let sandbox = Sandbox::default();
    let manager = sandbox.manager();
    let mut service = sandbox.service("");
    await_providers(&sandbox.client(), 1);
    let config = Config { provider_buffer_bytes: Some(1 << 20), ..Config::default() };

    let first = sandbox.recording(&sandbox.client(), config.clone(), "first.fxt");
    service.run("open=long work=1000");
    freeze(&manager);
    service.run("work=100000 close");
    manager.signal("CONT");
    first.flush().wait().unwrap();
    service.run("work=1000");
    let total = first.terminate().wait().unwrap().total();
    let shape = judge.shape(sandbox.path("first.fxt"));
    assert!(
        shape.dropped > 0 && shape.count("long@0") == 1 && shape.count("outer@0") == 1000,
        "{shape:?}"
    );
    assert_eq!(
        [shape.events() + shape.dropped, (total.events + total.dropped) as i64],
        [204_001; 2]
    );

    let doomed = sandbox.attach("-o /dev/null");
    service.run("open=spanning flood");
    drop(manager);
    doomed.finish().exited_with(1).said("the manager has gone away");
    service.run("calm");
    let _manager = sandbox.manager();
    await_providers(&sandbox.client(), 1);
    let second = sandbox.recording(
        &sandbox.client(),
        Config { categories: "app,db".into(), ..config },
        "second.fxt",
    );
    service.run("close work=1000");
    second.terminate().wait().unwrap();
    assert_eq!(
        judge.shape(sandbox.path("second.fxt")).is(&[("outer@0", 1000), ("inner@1", 1000)]).dropped,
        0
    );
}

#[test]
fn a_flood_is_counted_exactly() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
    await_providers(&sandbox.client(), 1);
    let recorder = sandbox.attach("-o /dev/null --provider-buffer-size 256KiB");
    service.run("flood");
    wait_for("events", || (sandbox.listing().recordings[0].total().events > 100_000).then_some(()));
    service.run("calm");
    interrupt(recorder).succeeded();
    let total = sandbox.summary().total();
    assert_eq!((total.events + total.dropped) as i64, service.flooded());
}

#[test]
fn list_shows_categories_before_any_event() {
    let sandbox = Sandbox::default();
    let (_manager, service) = (sandbox.manager(), sandbox.service("name=web"));
    await_providers(&sandbox.client(), 1);
    let _recorder = sandbox.attach("-o t.fxt --categories db");
    let listing = sandbox.listing();
    assert_eq!(
        (listing.providers[0].name.as_str(), listing.providers[0].pid),
        ("web", service.pid().into())
    );
    assert_eq!(listing.providers[0].categories, ["app", "db", "debug.secret", "misc", "source"]);
    assert_eq!(listing.providers[0].recordings, [listing.recordings[0].recording]);
    sandbox.run_trace("list").succeeded().said("web (pid").said("running, streaming").said("t.fxt");
}

#[test]
fn a_manager_that_was_started_on_demand_leaves_when_idle() {
    let sandbox = Sandbox::default();
    sandbox.run_trace("list").succeeded();
    let socket = sandbox.runtime_dir().join("consumer.sock");
    wait_for("the manager to leave", || (!socket.exists()).then_some(()));
    sandbox.run_trace("list").succeeded();
}

#[test]
fn doctor_names_the_cause_and_the_cure() {
    let (sandbox, elsewhere) = (Sandbox::default(), Sandbox::default());
    let manager = sandbox.manager();
    let (healthy, forgetful, astray) =
        (sandbox.service(""), sandbox.service("no-init"), elsewhere.service(""));
    await_providers(&sandbox.client(), 1);
    let doctor = |pid: u32| sandbox.run_trace(&format!("doctor --pid {pid}"));
    doctor(healthy.pid()).succeeded().said("can be traced");
    doctor(forgetful.pid()).exited_with(1).said("has not called fxtrace::init()");
    doctor(astray.pid())
        .exited_with(1)
        .said(&format!("FXTRACE_RUNTIME_DIR={}", elsewhere.runtime_dir().display()));
    let plain = sandbox.spawn(sandbox.command("sleep").arg("600"));
    doctor(plain.child.id()).exited_with(1).said("profile it with --sample");
    let all = sandbox.run_trace("doctor").exited_with(1);
    let all = all.said(&format!("(pid {}) has the SDK but", forgetful.pid()));
    assert!(!all.stdout.contains(&format!("(pid {}) has", manager.child.id())), "{all:#?}");

    let mut socket =
        socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::SEQPACKET, None).unwrap();
    socket
        .connect(&socket2::SockAddr::unix(sandbox.runtime_dir().join("provider.sock")).unwrap())
        .unwrap();
    let version = PROTOCOL_VERSION + 1;
    socket.write_all(&[&[0][..], &version.to_le_bytes()].concat()).unwrap();
    wait_for("the refusal", || sandbox.listing().refused.pop());
    doctor(std::process::id())
        .exited_with(1)
        .said(&format!("its SDK speaks protocol version {version}"));
}

#[test]
fn a_program_with_the_sdk_is_listed_once_under_heap() {
    let sandbox = Sandbox::default();
    let mut service = sandbox.serve(&mut sandbox.recorder("--heap -o t.fxt", "serve"));
    service.run("work=1");
    await_providers(&sandbox.client(), 2);
    let listed = sandbox.run_trace("list").succeeded().stdout;
    assert_eq!(listed.matches("scripted (pid").count(), 1, "{listed}");
    assert!(!listed.contains("categories: \n"), "{listed}");
    service.process.finish().succeeded();
}

#[test]
fn a_hundred_recordings_leave_both_sides_as_the_first_did() {
    let sandbox = Sandbox::default();
    let (manager, mut service) = (sandbox.manager(), sandbox.service(""));
    let pids = [manager.child.id(), service.pid()];
    let client = sandbox.client();
    await_providers(&client, 1);
    let mut record = || {
        let config = Config { data_sources: vec!["process".parse().unwrap()], ..Config::default() };
        let recording = sandbox.recording(&client, config, "t.fxt");
        service.run("work=5000");
        assert_eq!(recording.terminate().wait().unwrap().total().dropped, 0);
    };
    // Threads, each thread's descriptors, mappings of shared buffers, and all mappings.
    let resources = |pid: u32| {
        let descriptors =
            |tid| fs::read_dir(format!("/proc/{pid}/task/{tid}/fd")).map_or(0, Iterator::count);
        let (threads, maps) =
            (procfs::threads(pid), fs::read_to_string(format!("/proc/{pid}/maps")).unwrap());
        (
            [
                threads.len(),
                threads.into_iter().map(descriptors).sum(),
                maps.matches("memfd:").count(),
            ],
            maps.lines().count(),
        )
    };
    let kibibytes =
        |pid| procfs::status(pid, "VmRSS").unwrap().trim_end_matches(" kB").parse::<i64>().unwrap();
    // At rest the manager has two threads, and the program one.
    let at_rest = || {
        wait_for("threads to end", || {
            Some(pids.map(resources)).filter(|all| all.map(|(counts, _)| counts[0]) == [2, 1])
        })
    };
    record();
    let (first, memory) = (at_rest(), pids.map(kibibytes));
    (1..100).for_each(|_| record());
    for ((now, first), (pid, memory)) in
        at_rest().into_iter().zip(first).zip(pids.into_iter().zip(memory))
    {
        assert_eq!(now.0, first.0);
        // The C library keeps a few stacks and arenas for threads to come.
        assert!(
            now.1 <= first.1 + 12 && kibibytes(pid) - memory < 4096,
            "{now:?} {first:?} {} {memory}",
            kibibytes(pid)
        );
    }
}
