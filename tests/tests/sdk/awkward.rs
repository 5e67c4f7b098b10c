//! Programs with habits that break tracers.

use crate::recorded::{Recorded, attach, fixture, stop};
use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_tests::{Sandbox, wait_for};
use std::collections::HashSet;
use std::fs;

#[test]
fn forked_children_are_traced_under_their_own_pids() {
    let trace = Recorded::scenario("fork", "");
    let [parent, rounds] = trace.printed();
    let pids = |name| trace.all(name).iter().map(|it| it.thread.pid).collect::<HashSet<_>>();
    for (name, count) in [("busy", rounds), ("forking", 20)] {
        assert_eq!((trace.all(name).len(), pids(name)), (count, [parent as u64].into()));
    }
    assert!(trace.all("forking").iter().all(|span| span.end_ns.is_some()));
    assert_eq!((pids("child").len(), pids("grandchild").len()), (20, 20));
    assert!(
        trace.all("child").iter().all(|it| it.inside.is_none() && it.thread.tid == it.thread.pid)
    );
    for name in ["on the track", "through tracing"] {
        assert_eq!((trace.all(name).len(), pids(name).len()), (rounds + 41, 41), "{name}");
    }
    assert_eq!(trace.dropped(), 0);
}

#[test]
fn a_process_has_its_new_name_after_exec() {
    let trace = Recorded::scenario("exec", "");
    let (before, after) = (trace.one("before"), trace.one("after"));
    assert!(before.thread != after.thread && kernel_id(after.thread.pid) == before.thread.pid);
    assert!(before.end_ns.is_some_and(|end_ns| end_ns <= after.begin_ns));
    assert_eq!((trace.process_name(after), trace.thread_name(after)), ("successor", "successor"));
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_does_not_nest_a_program_in_the_one_that_it_replaced() {
    let trace = Recorded::scenario("exec", "");
    let [rows] = trace.perfetto().rows(["select process.name || ' ' || depth from slice \
        join thread_track t on t.id = track_id join thread using (utid) join process using (upid) \
        where slice.name = 'after'"]);
    assert_eq!(rows, ["successor 0"]);
}

#[test]
fn a_program_may_close_every_descriptor() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(&mut fixture(&sandbox, "close-everything"));
    let content = |nth: u32| fs::read_to_string(sandbox.path(format!("own-{nth}"))).ok();
    wait_for("the program's files", || content(31));
    let recording = attach(&sandbox, "--when-full wait --provider-buffer-size 256KiB");
    wait_for("the program's events", || content(0).filter(|text| !text.is_empty()));
    stop(recording);
    program.finish().succeeded();
    assert!((0..32).all(|nth| content(nth).unwrap() == "written"));
    let trace = Recorded::read(sandbox, String::new());
    assert_eq!(trace.all("after").len() + trace.dropped(), 100_000);
}

#[test]
fn thread_local_destructors_are_recorded() {
    let trace = Recorded::scenario("destructors", "");
    let names = ["set before the first event", "set after the first event", "through tracing"];
    assert_eq!(names.map(|name| trace.all(name).len()), [10, 10, 20]);
    // glibc runs four rounds of key destructors.
    assert_eq!(trace.all("key destructor").len(), 40);
}

#[test]
fn signal_handlers_are_recorded_or_counted() {
    let trace = Recorded::scenario("signals", "");
    let [interrupted, handled] = trace.printed();
    assert_eq!(trace.all("interrupted").len(), interrupted);
    assert_eq!(trace.all("handler").len() + trace.dropped(), handled);
    for (name, text) in [("interrupted", "\"from the loop\""), ("handler", "\"from the handler\"")]
    {
        assert!(
            trace.all(name).iter().all(|it| it.end_ns.is_some() && it.arguments["text"] == text)
        );
    }
}

#[test]
fn arguments_may_trace_or_panic() {
    let trace = Recorded::scenario("arguments", "");
    assert_eq!(trace.one("outer").fields(), "count=I32(7) loud=I32(1)");
    assert!(trace.one("in an argument").end_ns <= Some(trace.one("outer").begin_ns));
    assert!(trace.all("in to_value").len() + trace.dropped() > 0);
    assert_eq!(trace.one("formatted").fields(), r#"value="loud""#);
    assert_eq!(trace.one("in Debug").fields(), "depth=I64(1)");
    assert_eq!(trace.one("after a panic").fields(), "panicked=Bool(true)");
}

#[test]
fn a_global_allocator_may_trace() {
    let trace = Recorded::scenario("allocator", "");
    let [pid, emitted] = trace.printed();
    let (parent, child): (Vec<_>, Vec<_>) =
        trace.all("alloc").into_iter().partition(|it| it.thread.pid == pid as u64);
    assert!(emitted >= 40_000 && child.len() >= 10_000, "{emitted} {}", child.len());
    assert_eq!((parent.len(), trace.dropped()), (emitted, 0));
}

#[test]
fn events_are_recorded_while_main_returns() {
    let trace = Recorded::scenario("main-returns", "");
    assert!(trace.one("set before the first event").end_ns.is_some());
    let written = trace.one("atexit").number("written").unwrap();
    assert!(trace.all("background").len() as u64 >= written);
}

#[test]
fn the_layer_takes_one_thread_that_blocks_every_signal() {
    let trace = Recorded::scenario("own-threads", "");
    let ["after", "fxtrace", mask] = trace.stdout.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{}", trace.stdout)
    };
    let blocked = u64::from_str_radix(mask, 16).unwrap();
    // The kernel never blocks the first two, and glibc keeps the others for itself.
    let unblockable = [libc::SIGKILL, libc::SIGSTOP, 32, 33];
    assert!(
        (1..=64).all(|signal| blocked >> (signal - 1) & 1 == 1 || unblockable.contains(&signal))
    );
}

#[test]
fn a_data_source_has_no_thread_before_init() {
    let trace = Recorded::scenario("own-threads-with-a-source", "");
    let moments: Vec<_> = trace.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(moments, ["after"], "{}", trace.stdout);
}
