//! `--where`, `--group-by`, `--process` and `--thread`.

use crate::script::{HELPER, MAIN, Script, US, WORKER, number, text};
use crate::{assert_says, items, json, numbers, printed, refused, span};
use fxtrace_format::conventions::{
    CAUSE_ARGUMENT, COUNT_ARGUMENT, LOST_SAMPLES, PARENT_ARGUMENT, TASK_ARGUMENT,
};
use fxtrace_format::record::EventKind::{AsyncBegin, AsyncEnd, Begin, End};
use fxtrace_tests::Sandbox;
use serde_json::Value;
use std::collections::BTreeMap;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e47";

/// Twelve requests as the `tracing` layer writes them. Every third is for `/order`, and its query takes
/// three times as long. Every fourth fails. A request's grandchild comes first in the file, then its
/// child and its end, and then its begin. The helper serves a part of each request under the same name.
fn service(is_named: bool) -> Script {
    let mut script = Script::new();
    let requests = || (1..=12).map(|number| (number, number * 10, number * 10_000));
    let ids = |task, parent| [number(TASK_ARGUMENT, task), number(PARENT_ARGUMENT, parent)];
    for (n, id, at) in requests() {
        let (length, function) = if n % 3 == 0 { (300, "join") } else { (100, "scan") };
        script.on(WORKER).event(Begin, at + 200, "decode", 0, &ids(id + 2, id + 1)).end(at + 210);
        script.event(Begin, at + 300, "query", 0, &ids(id + 1, id)).end(at + 300 + length);
        script.samples(at + 350..at + 350 + length, &["main", function]);
        script.samples(at + 2000..at + 2001, &["main", "housekeeping"]);
        script.poll(at + 900..at + 930, "request", id);
        let status = number("status", if n % 4 == 0 { 500 } else { 200 });
        script.event(AsyncEnd, at + 1000 + n, "request", id, &[status]);
    }
    for (n, id, at) in requests() {
        let (route, trace_id) =
            (if n % 3 == 0 { "/order" } else { "/cart" }, format!("{TRACE_ID}{n:02}"));
        let mut fields = vec![text("route", route), text("trace_id", &trace_id)];
        fields.extend(is_named.then_some(text("otel.name", route)));
        let first_poll = [&fields[..], &[number(TASK_ARGUMENT, id)]].concat();
        script.on(MAIN).event(Begin, at, "request", 0, &first_poll).span(at + 10..at + 30, "parse");
        script.end(at + 50).event(AsyncBegin, at, "request", id, &fields);
        let header = format!("00-{trace_id}-00f067aa0ba902b7-01");
        script.on(HELPER).begin(at + 100, "request").span(at + 110..at + 120, "price");
        script.event(End, at + 150, "request", 0, &[text("traceparent", &header)]);
    }
    script
}

/// The count of each row, by its name, its group's values and its program.
fn rows(sandbox: &Sandbox, line: &str) -> BTreeMap<String, u64> {
    let row = |span: &Value| {
        let group = span["group"].as_object().into_iter().flat_map(|group| group.values());
        let parts = [&span["name"]].into_iter().chain(group).chain([&span["program"]]);
        let parts: Vec<_> = parts.map(|part| part.as_str().unwrap()).collect();
        (parts.join(" "), span["count"].as_u64().unwrap())
    };
    items(&json(sandbox, line)["spans"]).map(row).collect()
}

fn expected<const N: usize>(rows: [(&str, u64); N]) -> BTreeMap<String, u64> {
    rows.map(|(row, count)| (row.to_owned(), count)).into()
}

fn requests(count: u64) -> BTreeMap<String, u64> {
    expected(
        ["request server", "parse server", "query server", "decode server"].map(|it| (it, count)),
    )
}

#[test]
fn fields_select_spans_with_their_descendants_and_samples() {
    let sandbox = service(false).sandbox();
    for (conditions, count) in [
        ("route=/order", 4),
        ("status>=500", 3),
        ("route=/order,status=500", 1),
        ("route=/o* --where status!=500", 3),
        ("route=/order --where route=/cart", 12),
    ] {
        assert_eq!(rows(&sandbox, &format!("report t.fxt --where {conditions}")), requests(count));
    }
    let report = json(&sandbox, "report t.fxt --where route=/order");
    assert_eq!(numbers(span(&report, "request"), ["max_ns", "self_ns"]), [1012 * US, 4 * 60 * US]);
    assert_eq!(numbers(&report["trace"], ["samples", "start_ns"]), [12, 10_000 * US]);
    let folded = printed(&sandbox, "convert t.fxt --where route=/order --to folded -o -");
    assert_eq!(folded, "server;main;join 12\n");
}

#[test]
fn cut_and_convert_take_the_same_spans_as_report() {
    let sandbox = service(false).sandbox();
    for scope in [
        "--where status=500",
        "--thread worker",
        "--process helper",
        "--where route=/order --thread 10",
    ] {
        printed(&sandbox, &format!("cut t.fxt {scope} -o part.fxt"));
        let (narrowed, part) =
            (json(&sandbox, &format!("report t.fxt {scope}")), json(&sandbox, "report part.fxt"));
        for table in ["spans", "functions"] {
            assert_eq!(narrowed[table], part[table], "{scope}");
        }
        assert_eq!(numbers(&part["quality"], ["unfinished_spans", "ends_without_begin"]), [0, 0]);
        let events = |line: &str| {
            let chrome: Value = serde_json::from_str(&printed(&sandbox, line)).unwrap();
            items(&chrome["traceEvents"]).filter(|event| event["ph"] != "M").count()
        };
        assert_eq!(
            events(&format!("convert t.fxt {scope} --to json -o -")),
            events("convert part.fxt --to json -o -")
        );
    }
}

#[test]
fn a_thread_keeps_the_whole_life_of_the_tasks_that_it_polled() {
    let sandbox = service(false).sandbox();
    let report = json(&sandbox, "report t.fxt --thread work*");
    assert_eq!(
        numbers(span(&report, "request"), ["count", "max_ns", "self_ns"]),
        [12, 1012 * US, 12 * 30 * US]
    );
    assert!(items(&report["spans"]).all(|span| span["name"] != "parse"));
}

#[test]
fn groups_programs_and_otel_names_get_their_own_rows() {
    let sandbox = service(false).sandbox();
    let mut grouped = rows(&sandbox, "report t.fxt --group-by route,status");
    grouped.retain(|row, _| row.starts_with("request"));
    let by_both = [
        ("request /cart 200 server", 6),
        ("request /cart 500 server", 2),
        ("request /order 200 server", 3),
        ("request /order 500 server", 1),
        ("request helper", 12),
    ];
    assert_eq!(grouped, expected(by_both));
    let text = printed(&sandbox, "report t.fxt --group-by status");
    assert_says(&text, &["3 3.02 ms 180 us", "request{status=500} server", "request helper"]);

    let sandbox = service(true).sandbox();
    let report = json(&sandbox, "report t.fxt --span /order --slowest 1");
    assert_eq!(numbers(span(&report, "/order"), ["count", "self_ns"]), [4, 4 * 60 * US]);
    assert_eq!(span(&report, "/cart")["declared_name"], "request");
    assert_eq!(report["slowest"][0]["name"], "/order");
    assert_eq!(rows(&sandbox, "report t.fxt --span request")["request helper"], 12);
}

#[test]
fn a_trace_id_finds_one_request_in_every_process() {
    let sandbox = service(false).sandbox();
    let line = format!("report t.fxt --where trace_id={}05", TRACE_ID.to_uppercase());
    let mut both = requests(1);
    both.extend(expected([("request helper", 1), ("price helper", 1)]));
    assert_eq!(rows(&sandbox, &line), both);
    assert_eq!(json(&sandbox, &line)["slowest"][0]["duration_ns"], 1005 * US);
}

#[test]
fn a_chain_of_tasks_is_followed_against_the_order_of_the_file() {
    let mut script = Script::new();
    for task in (1..=2000).rev() {
        let (ids, at) =
            ([number(TASK_ARGUMENT, task), number(PARENT_ARGUMENT, task - 1)], 5000 - task * 2);
        script.event(Begin, at, "step", 0, &ids).event(
            End,
            at + 1,
            "step",
            0,
            &[number("step", task)],
        );
    }
    assert_eq!(
        rows(&script.sandbox(), "report t.fxt --where step=501"),
        expected([("step server", 1500)])
    );
}

#[test]
fn an_id_that_is_used_again_selects_only_the_span_with_the_field() {
    let mut script = Script::new();
    for at in 0..6 {
        script.event(AsyncBegin, at * 10, "job", 1, &[number("kind", at % 3)]);
        script.event(AsyncEnd, at * 10 + 5, "job", 1, &[]);
    }
    assert_eq!(
        rows(&script.sandbox(), "report t.fxt --where kind=1"),
        expected([("job server", 2)])
    );
}

#[test]
fn samples_that_the_recorder_lost_are_reported_in_any_selection() {
    let lost = [number(COUNT_ARGUMENT, 7), text(CAUSE_ARGUMENT, "overflow")];
    let sandbox = service(false).on(HELPER).note(500_000, LOST_SAMPLES, &lost).sandbox();
    for scope in ["--process server", "--thread worker", "--process server --where route=/order"] {
        assert_says(
            &printed(&sandbox, &format!("report t.fxt {scope}")),
            &["7 samples lost: overflow"],
        );
    }
}

#[test]
fn a_selection_that_misses_says_what_there_is() {
    let sandbox = service(false).sandbox();
    for (options, message) in [
        ("--where route=/orders", "route has values such as /cart, /order"),
        ("--where rout=/order", "the fields are route, status, trace_id, traceparent"),
        ("--group-by path", "has a field `path`; the fields are route"),
        ("--where route", "write KEY=VALUE"),
        ("--where status>high", "must compare with a number"),
        ("--process sever", "it has server (10), helper (20)"),
        ("--process server --thread helper", "it has main, worker"),
    ] {
        refused(&sandbox, &format!("report t.fxt {options}"), message);
    }
}

#[test]
fn a_trigger_fires_for_the_spans_that_a_report_selects() {
    for (spans, fired) in [
        ("request{route=/order}", Some("GET /order")),
        ("request{route=/cart,status>=500}", Some("GET /cart")),
        ("request{route=/users/{id}}", Some("GET /users/{id}")),
        ("GET /users/{id}", Some("GET /users/{id}")),
        ("GET /users/{id}{status=404}", Some("GET /users/{id}")),
        ("request{route=/order,status=500}", None),
    ] {
        let sandbox = Sandbox::default();
        let (trigger, program) =
            (format!("span:{spans}:1ns"), env!("CARGO_BIN_EXE_routed-requests"));
        let mut record = sandbox.trace("record -o t.fxt --trigger");
        let outcome = sandbox.run(record.args([&trigger, "--", program])).succeeded();
        let Some(name) = fired else {
            outcome.said("matched nothing: no 'request' had route=/order,status=500");
            assert!(!sandbox.path("t-0001.fxt").exists());
            continue;
        };
        let report = json(&sandbox, "report t-0001.fxt");
        assert!(items(&report["triggers"]).all(|it| it["span"]["name"] == name), "{report:#}");
        assert_eq!(report["triggers"][0]["cause"], trigger);
        let failed = rows(&sandbox, "report t-0001.fxt --where status=500");
        assert_eq!(failed.into_values().collect::<Vec<_>>(), [1, 1]);
    }
}
