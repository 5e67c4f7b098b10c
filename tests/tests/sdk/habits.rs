//! A program runs as it would without the SDK, whether or not it is recorded.

use crate::c::compile_static;
use crate::recorded::{FILE, Recorded, stop};
use fxtrace_ipc::procfs;
use fxtrace_manager::protocol::Listing;
use fxtrace_tests::{Running, Sandbox, wait_for};
use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

fn program(sandbox: &Sandbox, arguments: &str) -> Command {
    if !sandbox.path("habits").exists() {
        compile_static(sandbox, "tests/fixtures/sdk/c/habits.c", "habits");
    }
    let mut command = sandbox.command(sandbox.path("habits"));
    command.args(arguments.split(' '));
    command
}

fn record(arguments: &str) -> Recorded {
    let sandbox = Sandbox::default();
    let command = program(&sandbox, arguments);
    Recorded::command(sandbox, &command, "")
}

/// A program that takes a step for each line of input.
struct Stepped(Running);

impl Stepped {
    fn start(sandbox: &Sandbox, command: &mut Command) -> Self {
        let running = sandbox.spawn(command.stdin(Stdio::piped()));
        running.wait_for_text("ready");
        Self(running)
    }

    fn step(&self) {
        let lines = || self.0.stdout().lines().count();
        let before = lines();
        writeln!(self.0.child.stdin.as_ref().unwrap()).unwrap();
        wait_for("the program's step", || (lines() > before).then_some(()));
    }

    fn address_space_mib(&self) -> u32 {
        let size = procfs::status(self.0.child.id(), "VmSize").unwrap();
        size.trim_end_matches(" kB").parse::<u32>().unwrap() >> 10
    }
}

/// Returns once the recording has started.
fn attach(sandbox: &Sandbox, options: &str) -> Running {
    let recording = crate::recorded::attach(sandbox, options);
    recording.wait_for_text("recording to");
    recording
}

fn listing(sandbox: &Sandbox) -> Listing {
    serde_json::from_str(&sandbox.run(&mut sandbox.trace("list --json")).succeeded().stdout)
        .unwrap()
}

fn start_manager(sandbox: &Sandbox) -> Running {
    let manager = sandbox.spawn(&mut sandbox.trace("manager"));
    manager.wait_for_text("listening");
    manager
}

/// Attaches for one step. Gives the number of spans in the trace, and what `trace` said.
fn record_one_step(sandbox: &Sandbox, service: &Stepped) -> (u64, String) {
    let recording = attach(sandbox, "--summary-json summary.json");
    service.step();
    let said = stop(recording).stderr;
    (total(sandbox).events, said)
}

fn total(sandbox: &Sandbox) -> fxtrace_manager::protocol::Counts {
    let summary = fs::read(sandbox.path("summary.json")).unwrap();
    serde_json::from_slice::<fxtrace_manager::protocol::Summary>(&summary).unwrap().total()
}

fn assert_same_output(arguments: &str) -> Recorded {
    let (sandbox, trace) = (Sandbox::default(), record(arguments));
    let without = sandbox.run(program(&sandbox, arguments).env("NO_INIT", "1")).succeeded().stdout;
    assert_eq!(sandbox.run(&mut program(&sandbox, arguments)).succeeded().stdout, without);
    assert_eq!(trace.stdout, without);
    trace
}

#[test]
fn a_program_and_its_child_stay_single_threaded() {
    let trace = assert_same_output("namespaces");
    assert_eq!(trace.stdout.matches("Threads:\t1\nunshare: ok\n").count(), 2, "{}", trace.stdout);
    assert_eq!(trace.all("work").len(), 2);
}

#[test]
fn a_process_ends_when_its_last_thread_does() {
    assert_eq!(assert_same_output("pthread-exit").all("work").len(), 100);
}

#[test]
fn the_sdk_s_thread_does_not_outlive_the_program_s() {
    assert_eq!(Recorded::scenario("main-thread-exits", "").all("after main").len(), 1);
}

#[test]
fn mlockall_fits_an_ordinary_user_s_limit() {
    assert_eq!(assert_same_output("mlockall").all("work").len(), 200_000);
}

#[test]
fn limits_on_address_space_and_file_size_harm_nothing() {
    for (limit, spans) in [("-v 20000", 100), ("-f 1000", 0), ("-f 1", 0)] {
        let sandbox = Sandbox::default();
        program(&sandbox, "worker");
        let script = format!("ulimit {limit}; exec ./habits worker");
        let mut recorder =
            sandbox.trace(&format!("record --summary-json summary.json -o {FILE} --"));
        let said = sandbox.run(recorder.args(["sh", "-c", &script])).succeeded().stderr;
        assert_eq!(
            (total(&sandbox).events, said.contains("file size limited")),
            (spans, spans == 0),
            "{said}"
        );
    }
}

#[test]
fn address_space_is_taken_as_needed_and_given_back() {
    let sandbox = Sandbox::default();
    let manager = start_manager(&sandbox);
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "flood"));
    let before = service.address_space_mib();
    assert!(before < 10, "{before} MiB");
    // The program shrinks its buffer only if it has an event soon after the stop.
    wait_for("the buffer to shrink", || {
        let recording = attach(&sandbox, "");
        manager.signal("STOP");
        service.step();
        manager.signal("CONT");
        assert!(service.address_space_mib() > before + 8);
        stop(recording);
        service.step();
        (service.address_space_mib() <= before + 2).then_some(())
    });
}

#[test]
fn a_sandboxed_program_that_has_not_connected_is_left_alone_and_named() {
    let sandbox = Sandbox::default();
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "serve seccomp"));
    service.step();
    let (spans, said) = record_one_step(&sandbox, &service);
    assert!(spans == 0 && said.contains("added a seccomp filter"), "{said}");
    let doctor = format!("doctor --pid {}", service.0.child.id());
    sandbox.run(&mut sandbox.trace(&doctor)).exited_with(1).said("added a seccomp filter");
    service.0.finish().succeeded();
}

#[test]
fn a_sandboxed_program_that_has_connected_is_recorded_without_a_system_call() {
    let sandbox = Sandbox::default();
    let _manager = start_manager(&sandbox);
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "serve seccomp"));
    for _ in 0..2 {
        let recording = attach(&sandbox, "--summary-json summary.json");
        // More than the part of the buffer that is mapped.
        (0..400).for_each(|_| service.step());
        stop(recording);
        assert_eq!(total(&sandbox).events + total(&sandbox).dropped, 40_000);
    }
    service.0.finish().succeeded();
}

#[test]
fn a_worker_may_enter_a_sandbox_before_its_first_event() {
    assert_eq!(assert_same_output("worker seccomp").all("work").len(), 100);
}

#[test]
#[ignore = "needs root, to change users and root directories"]
fn workers_are_recorded_after_setuid_and_chroot() {
    for arguments in [
        "worker setuid",
        "worker chroot",
        "worker cut-off",
        "confined-parent setuid",
        "confined-parent chroot",
    ] {
        assert_eq!(record(arguments).all("work").len(), 100, "{arguments}");
    }
}

#[test]
#[ignore = "needs root, to change users and root directories"]
fn a_running_program_is_recorded_after_setuid_and_chroot_or_named_as_lost() {
    for (how, expected) in [("setuid", 100), ("chroot", 100), ("cut-off", 0)] {
        let sandbox = Sandbox::default();
        let service = Stepped::start(&sandbox, &mut program(&sandbox, &format!("serve {how}")));
        let (spans, said) = record_one_step(&sandbox, &service);
        assert_eq!(
            (spans, said.contains("network namespace")),
            (expected, expected == 0),
            "{how}: {said}"
        );
    }
    let sandbox = Sandbox::default();
    program(&sandbox, "");
    let line = format!("record -o {FILE} -- ./habits confined-parent cut-off");
    sandbox.run(&mut sandbox.trace(&line)).succeeded().said("1 of the children that habits");
}

#[test]
fn a_daemon_is_listed_with_its_categories_and_recorded_under_its_own_pid() {
    let sandbox = Sandbox::default();
    let mut service = Stepped::start(&sandbox, &mut program(&sandbox, "daemon"));
    let input = service.0.child.stdin.take();
    service.0.child.wait().unwrap();
    service.0.child.stdin = input;
    let [daemon] = &listing(&sandbox).providers[..] else { panic!("{:?}", listing(&sandbox)) };
    assert!(
        daemon.pid != u64::from(service.0.child.id()) && daemon.categories == ["app"],
        "{daemon:?}"
    );
    assert_eq!(record_one_step(&sandbox, &service).0, 100);
}

#[test]
fn children_that_only_exec_are_not_in_the_summary() {
    let sandbox = Sandbox::default();
    program(&sandbox, "");
    let line = format!("record -o {FILE} -- ./habits spawn");
    let said = sandbox.run(&mut sandbox.trace(&line)).succeeded().stderr;
    assert_eq!(said.matches("habits").count(), 1, "{said}");
}

#[test]
fn each_new_manager_gets_every_event_of_its_recording() {
    let sandbox = Sandbox::default();
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "serve"));
    let descriptors =
        || fs::read_dir(format!("/proc/{}/fd", service.0.child.id())).unwrap().count();
    let before = descriptors();
    for signal in ["TERM", "KILL", "KILL", "TERM"] {
        let manager = start_manager(&sandbox);
        assert_eq!(record_one_step(&sandbox, &service).0, 100);
        let doomed = sandbox.spawn(&mut sandbox.trace("record -o /dev/null"));
        doomed.wait_for_text("recording to");
        service.step();
        manager.signal(signal);
        manager.finish();
        drop(doomed);
        service.step();
    }
    assert_eq!(descriptors(), before);
}

#[test]
fn a_program_is_found_again_after_its_folder_is_deleted_under_a_manager() {
    let sandbox = Sandbox::default();
    let (manager, service) =
        (start_manager(&sandbox), Stepped::start(&sandbox, &mut program(&sandbox, "serve")));
    fs::remove_dir_all(sandbox.runtime_dir()).unwrap();
    wait_for("the new socket", || {
        sandbox.runtime_dir().join("consumer.sock").exists().then_some(())
    });
    assert_eq!(record_one_step(&sandbox, &service).0, 100);
    manager.signal("TERM");
    manager.finish();
    assert_eq!(record_one_step(&sandbox, &service).0, 100);
}

#[test]
#[ignore = "needs root, or kernel.yama.ptrace_scope=0"]
fn a_program_is_found_again_after_its_folder_is_deleted_with_no_manager() {
    let sandbox = Sandbox::default();
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "serve"));
    fs::remove_dir_all(sandbox.runtime_dir()).unwrap();
    let _manager = start_manager(&sandbox);
    wait_for("the program's new page", || {
        service.step();
        listing(&sandbox).providers.pop()
    });
    assert_eq!(record_one_step(&sandbox, &service).0, 100);
}

#[test]
fn events_are_counted_while_a_program_has_no_descriptor_to_connect_with() {
    let sandbox = Sandbox::default();
    let service = Stepped::start(&sandbox, &mut program(&sandbox, "no-descriptors"));
    let (recording, mut steps) = (attach(&sandbox, "--summary-json summary.json"), 0);
    wait_for("the program to connect", || {
        service.step();
        steps += 1;
        (listing(&sandbox).recordings[0].total().events > 0).then_some(())
    });
    stop(recording);
    let total = total(&sandbox);
    assert!(
        total.dropped >= 100 && total.events + total.dropped == 100 * steps,
        "{total:?} in {steps} steps"
    );
}

#[test]
#[ignore = "needs root, to make time namespaces"]
fn time_namespaces_shift_nothing() {
    let shifted = "unshare --time --boottime 100000 --monotonic 5000 --fork";
    for clock in ["", "clock_gettime"] {
        for (around_recorder, around_program) in [(shifted, ""), ("", shifted)] {
            let (sandbox, before) = (Sandbox::default(), fxtrace_ipc::clock::trace_time_ns());
            program(&sandbox, "");
            let script = format!(
                "{around_recorder} \"$0\" record -o {FILE} -- {around_program} ./habits worker"
            );
            let mut shell = sandbox.command("sh");
            shell.args(["-c", &script]).arg(fxtrace_tests::program("trace-under-test"));
            sandbox.run(shell.env("FXTRACE_CLOCK", clock)).succeeded();
            let (trace, after) =
                (Recorded::read(sandbox, String::new()), fxtrace_ipc::clock::trace_time_ns());
            let is_in_time = trace
                .all("work")
                .iter()
                .filter(|it| (before..after).contains(&it.begin_ns))
                .count();
            assert_eq!(is_in_time, 100, "{script} {clock}");
        }
    }
}
