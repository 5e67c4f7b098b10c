//! Why a span was slow, on traces where the answer is known.

use crate::script::{HELPER, MAIN, Script, US, WORKER, number, text};
use crate::{assert_says, items, json, numbers, refused};
use fxtrace_format::conventions as own;
use fxtrace_format::record::EventKind::{self, FlowBegin, FlowEnd, FlowStep};
use fxtrace_format::record::{self, Argument, ThreadState};
use fxtrace_format::stacks::{Wait, WaitCause, WaitClass};
use serde_json::Value;

/// The slowest `request`, and the text about it.
pub fn explain(script: &mut Script) -> (Value, String) {
    let sandbox = script.sandbox();
    let line = "report t.fxt --span request --slowest 1";
    let slowest = json(&sandbox, line)["slowest"][0].take();
    let shares: u64 =
        items(&slowest["shares"]).map(|share| share["duration_ns"].as_u64().unwrap()).sum();
    assert_eq!(shares, slowest["duration_ns"], "shares add up");
    (slowest, sandbox.run(&mut sandbox.trace(line)).succeeded().stdout)
}

#[test]
fn a_span_that_computes_blocks_and_is_preempted() {
    let mut script = Script::new();
    script.switch(0, None).span(0..50, "request").event(
        EventKind::Begin,
        1000,
        "request",
        0,
        &[number("id", 7)],
    );
    script.span(1000..7000, "hash").span(7000..10_000, "read").event(
        EventKind::End,
        11_000,
        "",
        0,
        &[text("status", "ok")],
    );
    script.off_cpu(2000..3000, ThreadState::RUNNING).off_cpu(7000..10_000, ThreadState::BLOCKED);
    script
        .samples(3000..7000, &["main", "sha256", "core::num::rotate"])
        .samples(20_000..30_000, &["main", "later"]);
    let (slowest, text) = explain(&mut script);
    assert_eq!(
        numbers(&slowest["cpu"], ["running_ns", "blocked_ns", "preempted_ns"]),
        [6000 * US, 3000 * US, 1000 * US]
    );
    assert_eq!(slowest["samples"], 40);
    assert_says(
        &text,
        &[
            "#1 request took 10.0 ms, from 0.001000s on main (10) of server id=7 status=\"ok\"",
            "Cause: computing in hash, mostly in sha256",
            "3.00 ms 30.0% blocked in read",
            "1.00 ms 10.0% without a CPU in hash",
            "+6.00 ms 3.00 ms read",
            "100.0% core::num::rotate (server) sha256 main",
        ],
    );
}

#[test]
fn a_blocked_span_names_what_lasted_as_long() {
    let mut script = Script::new();
    script.switch(0, None).span(100..10_000, "request").off_cpu(110..9990, ThreadState::BLOCKED);
    script.on(WORKER).begin(0, "loop").span(50..9980, "rebuild_index").end(1_000_000);
    assert_says(
        &explain(&mut script).1,
        &["Cause: blocked in request", "about as long 9.88 ms rebuild_index on worker (11)"],
    );
}

/// `request` is polled at both ends of 10 ms, and `compact` runs on its worker for most of them.
fn beside_a_long_poll(wake: Option<(u64, &[&str])>) -> Script {
    let mut script = Script::new();
    script.on(WORKER).switch(0, None).poll(0..10, "request", 1).poll(20..9000, "compact", 2);
    script.poll(9010..9020, "other", 3).poll(9990..10_000, "request", 1);
    script.life(0..10_000, "request", 1).samples(100..9000, &["main", "sort"]);
    if let Some((time, stack)) = wake {
        script.on(if time < 9000 { MAIN } else { WORKER }).wake(time, 1, stack);
    }
    script
}

#[test]
fn the_wake_up_says_whether_a_long_poll_held_a_task_up() {
    const TIMER: &[&str] = &["tokio::runtime::time::Handle::process_at_time"];
    const IO: &[&str] = &["tokio::runtime::io::driver::Driver::turn"];
    for (wake, cause) in [
        (Some((15, &[][..])), "waiting for a worker: compact held worker (11), mostly in sort"),
        (Some((8000, TIMER)), "awaiting a timer in request Where"),
        (
            Some((9500, TIMER)),
            "awaiting a timer in request, perhaps up to 8.98 ms late, because compact",
        ),
        (Some((9500, IO)), "waiting for a worker to notice I/O: compact held worker (11)"),
        (None, "unknown: no wake-up was recorded in request To learn more, add `.layer("),
    ] {
        assert_says(
            &explain(&mut beside_a_long_poll(wake)).1,
            &[
                &format!("Cause: {cause}"),
                "+10.0 us 9.98 ms gap meanwhile worker (11) ran compact (8.98 ms), other (10.0 us)",
            ],
        );
    }
}

#[test]
fn a_worker_that_is_free_to_look_for_events_clears_a_busy_one() {
    let mut script =
        beside_a_long_poll(Some((9500, &["tokio::runtime::io::driver::Driver::turn"])));
    let cause = WaitCause { class: WaitClass::Events, ..WaitCause::default() };
    script.on(MAIN).blocked(0..10_000, &["park"], Wait { cause: cause.into(), ..Wait::default() });
    assert_says(&explain(&mut script).1, &["Cause: awaiting I/O in request Where"]);
}

#[test]
fn a_worker_that_mostly_slept_is_not_said_to_have_computed() {
    let mut script = Script::new();
    script.switch(0, None).poll(0..10, "request", 1).wake(15, 1, &[]).poll(20..9000, "compact", 2);
    script.samples(100..300, &["main", "spin"]).off_cpu(300..8990, ThreadState::BLOCKED);
    script.poll(9010..9020, "request", 1).life(0..9020, "request", 1);
    assert_says(
        &explain(&mut script).1,
        &["Cause: waiting for a worker: compact held main (10) Where"],
    );
}

#[test]
fn a_trace_id_leads_into_the_callee_and_not_into_the_caller() {
    const ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let header = format!("00-{ID}-00f067aa0ba902b7-01");
    for (other, cause) in
        [(200..9000, "waiting for helper (20), which was in serve"), (0..20_000, "unknown")]
    {
        let mut script = Script::new();
        let own = [number(own::TASK_ARGUMENT, 1), text("trace_id", ID)];
        script.event(EventKind::Begin, 100, "request", 0, &own).end(110);
        script.poll(9990..10_000, "request", 1).life(100..10_000, "request", 1);
        script.on(HELPER).event(
            EventKind::Begin,
            other.start,
            "serve",
            0,
            &[text("traceparent", &header)],
        );
        let (slowest, text) = explain(script.end(other.end));
        assert_says(&text, &[&format!("Cause: {cause}")]);
        let mut until = 0;
        for stretch in items(&slowest["stretches"]) {
            let [start, end, share] = numbers(stretch, ["start_ns", "end_ns", "share"]);
            assert_eq!(
                (start, &stretch["cause"]),
                (until, &slowest["shares"][share as usize]["cause"])
            );
            until = end;
        }
        assert_eq!(until, slowest["duration_ns"]);
    }
}

#[test]
fn spawned_tasks_and_flows_lead_into_another_process() {
    let mut script = Script::new();
    let child_of_request =
        |task| [number(own::TASK_ARGUMENT, task), number(own::PARENT_ARGUMENT, 1)];
    script
        .on(HELPER)
        .switch(0, None)
        .span(0..2000, "earlier_lookup")
        .begin(2000, "lookup")
        .flow(FlowStep, 2001, 77);
    script.span(2010..9010, "read_disk").end(9100).off_cpu(2010..9010, ThreadState::BLOCKED);
    script
        .on(WORKER)
        .event(EventKind::Begin, 20, "fetch", 0, &child_of_request(2))
        .flow(FlowBegin, 25, 77)
        .end(30);
    script.begin_poll(9200, "fetch", 2).flow(FlowEnd, 9201, 77).end(9210).life(
        20..9210,
        "fetch",
        2,
    );
    // This one outlives the request, which so cannot have waited for it.
    script.event(EventKind::Begin, 9300, "audit", 0, &child_of_request(3)).end(50_000);
    script.on(MAIN).poll(0..10, "request", 1).poll(9990..10_000, "request", 1).life(
        0..10_000,
        "request",
        1,
    );
    let (slowest, text) = explain(&mut script);
    assert!(items(&slowest["shares"]).all(|share| share["span"] != "audit"));
    assert_says(
        &text,
        &[
            "Cause: waiting for helper (20), which was blocked in read_disk",
            "waiting for helper (20), which was yet to start lookup",
            "+20.0 us 9.19 ms task fetch",
            "+2.00 ms 7.10 ms flow to lookup on helper (20) +2.01 ms 7.00 ms read_disk",
            "task audit",
        ],
    );
}

#[test]
fn the_caller_of_a_slow_span_is_not_its_cause() {
    let mut script = Script::new();
    script.on(HELPER).begin(0, "client").flow(FlowBegin, 5, 1).flow(FlowEnd, 10_010, 1).end(10_020);
    script.on(MAIN).begin(10, "request").flow(FlowStep, 11, 1).span(20..9000, "render").end(10_000);
    assert_says(
        &explain(&mut script).1,
        &["Cause: in render", "no thread states: record with --sample"],
    );
}

#[test]
fn tracing_owns_up_to_its_waits() {
    let mut script = Script::new();
    script.begin(0, "request").span(100..9000, own::WAIT_SPAN).end(10_000);
    assert_says(&explain(&mut script).1, &["Cause: held up by tracing itself"]);
}

#[test]
fn a_crowded_span_keeps_its_long_children() {
    let mut script = Script::new();
    script.begin(0, "request");
    (0..400_000).for_each(|at| _ = script.span(at * 2..at * 2 + 1, "tick"));
    script.span(800_000..3_000_000, "flush").end(3_000_000);
    assert_says(&explain(&mut script).1, &["Cause: in flush", "leave out spans under 1001 ns"]);
}

#[test]
fn a_snapshot_starts_with_its_cause() {
    let mut script = Script::new();
    script.span(0..90_000, "request").begin(100_000, "request").begin(100_010, "fsync");
    let fired = [
        text("cause", "span:request:5ms"),
        text("span", "request"),
        number("begin_ns", 100_000 * US),
    ];
    script.note(105_000, own::TRIGGER, &fired);
    script.on(HELPER).event(EventKind::Begin, 106_000, "parse", 0, &[text("file", "a.txt")]);
    script.note(107_000, own::TRIGGER, &[text("cause", "crash")]);
    let sandbox = script.sandbox();
    let text = sandbox.run(&mut sandbox.trace("report t.fxt")).succeeded().stdout;
    assert!(
        text.starts_with("Triggered by span:request:5ms at 0.105000s in server (10)"),
        "{text}"
    );
    assert_says(
        &text,
        &[
            "request was unfinished after 7.00 ms",
            "Cause: in fsync",
            "Triggered by crash at 0.107000s in helper (20) helper (20) was in 1.00 ms parse file=\"a.txt\"",
        ],
    );
}

#[test]
fn triggers_list_only_what_was_open_and_own_up_to_their_limit() {
    let mut script = Script::new();
    let lost = [Argument::new(own::END_LOST_ARGUMENT, record::Value::Bool(true))];
    script.begin(0, "gapped").event(EventKind::End, 150, "", 0, &lost).begin(160, "open");
    (1..=6).for_each(|at| _ = script.note(at * 100, own::TRIGGER, &[text("cause", "alert")]));
    let report = json(&script.sandbox(), "report t.fxt");
    for (trigger, open) in items(&report["triggers"]).zip(["gapped", "open"]) {
        let names = items(&trigger["open_spans"][0]["spans"]).map(|span| &span["name"]);
        assert_eq!(names.collect::<Vec<_>>(), [open]);
    }
    assert_eq!(report["quality"]["caveats"][0], "only the first 5 triggers are explained");
}

#[test]
fn a_poll_that_fires_a_trigger_stands_for_its_task() {
    let mut script = Script::new();
    script.life(90..9000, "request", 1).poll(100..8990, "request", 1);
    let fired =
        [text("cause", "span:request:5ms"), text("span", "request"), number("begin_ns", 100 * US)];
    let report = json(&script.note(5100, own::TRIGGER, &fired).sandbox(), "report t.fxt");
    assert_eq!(report["triggers"][0]["span"]["duration_ns"], 8910 * US);
}

#[test]
fn instances_come_slowest_first_and_a_wrong_name_gets_suggestions() {
    let sandbox = Script::new().add_requests().sandbox();
    let report = json(&sandbox, "report t.fxt --span query");
    let durations: Vec<_> =
        items(&report["slowest"]).map(|slow| slow["duration_ns"].as_u64().unwrap() / US).collect();
    assert_eq!(durations, [110, 109, 108]);
    refused(&sandbox, "report t.fxt --span Requests", "the nearest are `request`");
}
