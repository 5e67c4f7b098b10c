//! Async code, through `tracing` and through the SDK's own adapter and attribute.

use crate::recorded::{FILE, Recorded, attach, fixture, stop};
use fxtrace_format::conventions::{TRIGGER, TRIGGER_SPAN_ARGUMENT};
use fxtrace_format::record::EventKind;
use fxtrace_tests::{Sandbox, wait_for};
use std::collections::HashMap;

#[test]
fn each_poll_is_a_span_within_its_tasks_life() {
    let trace = Recorded::scenario("tokio", "");
    let counts = ["request", "step", "spawned", "cancelled"].map(|it| trace.async_spans(it).len());
    assert_eq!(counts, [50, 200, 50, 50]);
    let lives = trace.items.iter().filter(|item| item.kind == EventKind::AsyncBegin);
    let lives: HashMap<_, _> = lives.map(|life| (life.task(), life)).collect();
    for poll in ["request", "step", "spawned", "cancelled"].into_iter().flat_map(|it| trace.all(it))
    {
        // A poll that was split around a held guard has no id of its own.
        assert!(poll.task().is_none() || lives[&poll.task()].covers(poll), "{poll:#?}");
    }
    for life in trace.async_spans("step") {
        let polls = trace.all("step").iter().filter(|poll| poll.task() == life.task()).count();
        assert!(polls as u64 > life.number("yields").unwrap());
        assert!(["request", "spawned"].contains(&&*lives[&life.parent()].name));
    }
    assert!(trace.all("held").len() >= 50);
    let spans = trace.items.iter().filter(|item| item.kind != EventKind::Instant);
    assert_eq!(spans.filter(|span| span.end_ns.is_none()).count(), 0);
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_nests_a_tokio_trace() {
    let trace = Recorded::scenario("tokio", "");
    let numbers = trace.perfetto().numbers([
        "select count(*) from slice",
        "select count(*) from slice where dur < 0",
        "select count(*) from slice join track t on t.id = track_id where t.name = 'step'",
        "select count(*) from slice s join slice p on s.parent_id = p.id \
            where s.ts < p.ts or s.ts + s.dur > p.ts + p.dur",
    ]);
    assert_eq!(numbers, [trace.items.len() as i64, 0, 200, 0]);
}

#[test]
fn a_guard_dropped_on_another_thread_ends_its_own_span() {
    let trace = Recorded::scenario("guard-across-await", "");
    let (held, elsewhere, next) = (trace.one("held"), trace.one("elsewhere"), trace.one("next"));
    assert_ne!(held.thread, elsewhere.thread);
    assert!((elsewhere.begin_ns..=elsewhere.end_ns.unwrap()).contains(&held.end_ns.unwrap()));
    assert!(trace.async_span("held").covers(held));
    assert_eq!((&next.inside, next.parent(), &trace.one("finished").inside), (&None, None, &None));
}

#[test]
fn the_attribute_and_the_adapter_make_tasks() {
    let trace = Recorded::scenario("instrument", "");
    assert_eq!(trace.stdout, "7 3\n");
    let (all, get) = (trace.async_span("all"), trace.async_span("get"));
    assert_eq!(all.fields(), "jobs=I32(4)");
    assert_eq!((&*get.category, &*get.fields()), ("store", r#"key="7" size=U32(3)"#));
    assert_eq!(
        trace.all("get").iter().map(|poll| poll.task()).collect::<Vec<_>>(),
        [get.task(); 2]
    );
    assert!(all.covers(get) && all.covers(trace.async_span("cancelled")));

    let parse = trace.one("parse");
    assert_eq!((&*parse.category, &*parse.fields()), ("sdk_fixture::tasks", r#"text="7""#));
    assert_eq!(parse.inside.as_deref(), Some("get"));
    for brief in ["keys", "boxed method", "through tracing"] {
        assert_eq!(trace.one(brief).parent(), all.task(), "{brief}");
        assert!(trace.async_spans(brief).is_empty());
    }
}

#[test]
fn a_task_that_hangs_after_one_poll_fires_a_trigger() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(&mut fixture(&sandbox, "hung-task"));
    let recording = attach(&sandbox, "--trigger span:request:20ms --on-trigger stop");
    recording.finish().succeeded();
    program.finish().succeeded();
    let mut files = std::fs::read_dir(sandbox.path("")).unwrap().map(|file| file.unwrap().path());
    let snapshot = files.find(|path| path.extension().is_some_and(|it| it == "fxt")).unwrap();
    std::fs::rename(snapshot, sandbox.path(FILE)).unwrap();
    let trace = Recorded::read(sandbox, String::new());
    assert_eq!(trace.async_span("request").task(), trace.one("request").task());
    assert_eq!(trace.one(TRIGGER).arguments[TRIGGER_SPAN_ARGUMENT], r#""request""#);
}

#[test]
fn a_task_that_hangs_after_one_poll_is_shown_as_unfinished() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(&mut fixture(&sandbox, "hung-task"));
    let recording = attach(&sandbox, "");
    wait_for("the poll, and then the task's begin", || {
        let dump = sandbox.run(&mut sandbox.trace(&format!("dump {FILE}"))).stdout;
        dump.lines().find(|line| line.contains("async") && line.contains("request")).map(drop)
    });
    stop(recording);
    program.finish().succeeded();
    let trace = Recorded::read(sandbox, String::new());
    let task = trace.async_span("request");
    assert_eq!((task.task(), task.end_ns), (trace.one("request").task(), None));
}

#[test]
fn a_span_that_has_just_begun_to_wait_is_open_in_a_snapshot() {
    let sandbox = Sandbox::default();
    sandbox.run(&mut sandbox.trace("start flight --buffering-mode circular")).succeeded();
    let program = sandbox.spawn(&mut fixture(&sandbox, "waiting-spans"));
    program.wait_for_text("waiting");
    sandbox.run(&mut sandbox.trace(&format!("snapshot flight -o {FILE}"))).succeeded();
    sandbox.run(&mut sandbox.trace("stop flight -o /dev/null")).succeeded();
    program.finish().succeeded();
    let trace = Recorded::read(sandbox, String::new());
    for name in ["first future", "usually brief"] {
        let (task, poll) = (trace.async_span(name), *trace.all(name).last().unwrap());
        assert_eq!((task.task(), task.end_ns), (poll.task(), None), "{name}");
    }
}

#[test]
fn a_task_that_waits_when_its_process_is_killed_has_an_async_span() {
    let sandbox = Sandbox::default();
    let mut record = sandbox.trace(&format!("record -o {FILE} --"));
    let program = fixture(&sandbox, "killed-task");
    sandbox.run(record.arg(program.get_program()).args(program.get_args()));
    let trace = Recorded::read(sandbox, String::new());
    let tasks = trace.async_spans("request");
    assert_eq!(tasks.len(), 2);
    assert_eq!(tasks[1].task(), trace.all("request").last().unwrap().task());
}

#[test]
fn short_tasks_leave_the_heap_flat() {
    let sandbox = Sandbox::default();
    let mut record = sandbox.trace("record -o /dev/null --");
    let program = fixture(&sandbox, "many-tasks");
    let outcome = sandbox.run(record.arg(program.get_program()).args(program.get_args()));
    let stdout = outcome.succeeded().stdout;
    let sizes: Vec<usize> = stdout.lines().map(|line| line.parse().unwrap()).collect();
    // Between the two lie 180,000 tasks, so this is under 3 bytes each.
    assert!(sizes[1] < sizes[0] + (512 << 10), "{sizes:?}");
}
