//! `trace convert --to otlp`, read back with OpenTelemetry's own protobuf package.

use crate::requests::TRACE_ID;
use crate::script::{HELPER, Script, US, WALL_CLOCK_NS, number, text};
use crate::{HOSTILE_NAME, printed};
use fxtrace_format::conventions::{STILL_OPEN, TASK_ARGUMENT};
use fxtrace_format::record::EventKind;
use fxtrace_tests::{Sandbox, program};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub fn read(sandbox: &Sandbox, files: impl IntoIterator<Item = PathBuf>) -> Vec<Value> {
    let reader = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/fleet/read_otlp.py");
    let outcome = sandbox.run(sandbox.command("python3").arg(reader).args(files)).succeeded();
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<PathBuf> {
    sandbox.path(folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect()
}

/// The spans of a trace in which each has a name of its own.
fn exported(script: &mut Script) -> BTreeMap<String, Value> {
    let sandbox = script.sandbox();
    printed(&sandbox, "convert t.fxt --to otlp");
    let mut spans = BTreeMap::new();
    for span in read(&sandbox, ["t.otlp.pb".into()]) {
        assert_eq!(spans.insert(span["name"].as_str().unwrap().to_owned(), span), None);
    }
    spans
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn spans_have_their_parents_fields_and_trace_ids() {
    let spans = exported(Script::new().add_overlapping_requests());
    let parents = [
        ("parse", "/order"),
        ("load_user", "/order"),
        ("query", "load_user"),
        ("get_quote", "/order"),
        ("connect", "get_quote"),
        ("audit", "/order"),
        ("render", "/cart"),
        ("escape", "render"),
        ("lookup", "render"),
    ];
    assert_eq!(spans.len(), parents.len() + 2, "polls are no spans");
    for (child, parent) in parents {
        let (child, parent) = (&spans[child], &spans[parent]);
        assert_eq!(
            [&child["parent"], &child["trace"]],
            [&parent["id"], &parent["trace"]],
            "{child}"
        );
    }
    let (order, cart) = (&spans["/order"], &spans["/cart"]);
    let seen =
        ["trace", "parent", "kind", "start", "end", "scope", "events"].map(|key| &order[key]);
    let (start, end) = (WALL_CLOCK_NS + 100 * US, WALL_CLOCK_NS + 1000 * US);
    let events = json!([["cache miss", {"key": "user:1"}]]);
    assert_eq!(json!(seen), json!([TRACE_ID, "", "SPAN_KIND_SERVER", start, end, "app", events]));
    assert_eq!(
        order["resource"],
        json!({"service.name": "server", "process.pid": 10, "host.name": "web1"})
    );
    assert_eq!(spans["lookup"]["resource"]["service.name"], "helper");
    assert!(cart["trace"] != TRACE_ID && cart["trace"].as_str().unwrap().len() == 32);
    assert_eq!(cart["status"], "STATUS_CODE_ERROR");
    assert_eq!(cart["attributes"]["user"], u64::MAX.to_string());
    assert_eq!(spans["render"]["attributes"], json!({"thread.id": 11, "thread.name": "worker"}));
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn ids_that_the_program_gives_are_kept_if_they_are_valid() {
    let header = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    let mut script = Script::new();
    script.task(0..900, "connection", 1, 0, &[]);
    script.task(
        10..20,
        "propagated",
        2,
        1,
        &[text("fxtrace.more", &format!("n=1 traceparent=\"{header}\""))],
    );
    script.task(30..40, "unsampled", 3, 1, &[text("trace_id", &"0".repeat(32))]);
    script.task(
        50..60,
        HOSTILE_NAME,
        4,
        1,
        &[text("trace_id", HOSTILE_NAME), text("span_id", "00000000000000AB")],
    );
    let spans = exported(script.task(950..960, "late", 5, 2, &[]));
    let (connection, propagated) = (&spans["connection"], &spans["propagated"]);
    assert_eq!([&propagated["trace"], &propagated["parent"]], [TRACE_ID, "00f067aa0ba902b7"]);
    assert_eq!(propagated["links"], json!([connection["id"]]));
    assert_eq!(
        [&spans["late"]["trace"], &spans["late"]["parent"]],
        [&propagated["trace"], &propagated["id"]]
    );
    assert_eq!(
        [&spans["unsampled"]["trace"], &spans[HOSTILE_NAME]["trace"]],
        [&connection["trace"]; 2]
    );
    assert_eq!(spans[HOSTILE_NAME]["id"], "00000000000000ab");
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn a_request_that_hangs_is_marked_and_has_the_fields_of_its_polls() {
    let mut script = Script::new();
    script.event(EventKind::AsyncBegin, 0, "request", 1, &[]);
    script.event(
        EventKind::Begin,
        1,
        "request",
        0,
        &[number(TASK_ARGUMENT, 1), text("trace_id", TRACE_ID)],
    );
    (2..202).for_each(|time| _ = script.event(EventKind::Instant, time, "retry", 0, &[]));
    let spans = exported(script.span(300..310, "parse").end(400).note(5000, STILL_OPEN, &[]));
    let request = &spans["request"];
    assert_eq!([&request["trace"], &spans["parse"]["trace"]], [TRACE_ID; 2]);
    assert_eq!(request["attributes"]["fxtrace.unfinished"], true);
    assert_eq!(
        [&request["end"], &request["dropped_events"]],
        [WALL_CLOCK_NS + 5000 * US, 200 - 128]
    );
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn a_rotation_gives_each_span_once_in_requests_that_a_collector_takes() {
    let sandbox = Sandbox::default();
    let trace = program("trace-under-test");
    let convert = format!("'{}' convert {{}} --to otlp -o otlp/", trace.display());
    let mut record = sandbox.trace("record -o t.fxt --rotate 1536KiB");
    record.args(["--on-file", &convert, "--"]).arg(program("scripted"));
    sandbox.run(record.args(["open=long", "work=50000", "close"])).succeeded();
    let files = files_in(&sandbox, "otlp");
    assert!(files.iter().any(|file| file.ends_with("t-0001-0002.otlp.pb")), "{files:?}");
    assert!(files.iter().any(|file| file.ends_with("t-0002-0001.otlp.pb")), "{files:?}");
    assert!(files.iter().all(|file| file.metadata().unwrap().len() < 4 << 20));
    let spans = read(&sandbox, files);
    let set =
        |key: &str| spans.iter().map(|span| span[key].as_str().unwrap()).collect::<BTreeSet<_>>();
    assert_eq!([spans.len(), set("id").len(), set("trace").len()], [100_001, 100_001, 1]);
    assert_eq!(Vec::from_iter(set("parent").difference(&set("id"))), [&""]);
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn a_request_from_another_process_gets_its_caller_only_if_that_is_certain() {
    let (mut script, id) = (Script::new(), [text("trace_id", TRACE_ID)]);
    script.task(0..900, "order", 1, 0, &id).task(100..300, "get_quote", 2, 1, &[]);
    script.task(400..600, "get_stock", 3, 1, &[]).task(410..610, "get_user", 4, 1, &[]);
    let spans = exported(script.on(HELPER).task(150..250, "quote", 5, 0, &id).task(
        450..550,
        "stock",
        6,
        0,
        &id,
    ));
    assert_eq!(spans["quote"]["parent"], spans["get_quote"]["id"]);
    assert_eq!([&spans["stock"]["trace"], &spans["stock"]["parent"]], [TRACE_ID, ""]);
}
