//! `trace cut` and `trace merge`.

use crate::report::{assert_agrees_with_perfetto, unordered};
use crate::script::{MAIN, Script, US, WALL_CLOCK_NS};
use crate::{items, json, numbers, public_samples, refused, span};
use fxtrace_format::TraceWriter;
use fxtrace_format::record::{LargeBlob, Record};
use fxtrace_tests::{Perfetto, Sandbox};
use serde_json::Value;

/// Runs `line`, which writes `out`, and reports on that.
#[track_caller]
pub fn rewritten(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.run(sandbox.trace(line).args(["-o", "out"])).succeeded();
    json(sandbox, "report out")
}

/// Each name and its count, in the order of the names.
pub fn counts(report: &Value) -> String {
    let mut counts: Vec<_> = items(&report["spans"])
        .map(|span| format!("{}={}", span["name"].as_str().unwrap(), span["count"]))
        .collect();
    counts.sort();
    counts.join(" ")
}

#[test]
fn a_window_keeps_the_spans_that_overlap_it_whole() {
    let sandbox = Script::new().add_requests().sandbox();
    for window in [
        "--from 3.3ms --to 5.015ms",
        "--from -7700us --to -5985us",
        "--from 2027-01-15T09:00:00,0033+01:00 --to 2027-01-15t08:00:00.005015z",
        "--from 2027-01-15T08:00:00.0033Z --to 5ms15us",
    ] {
        let report = rewritten(&sandbox, &format!("cut t.fxt {window}"));
        assert_eq!(counts(&report), "lookup=1 query=2 request=3 serve=1 session=3");
        assert_eq!(span(&report, "request")["total_ns"], 1500 * US);
        assert_eq!(span(&report, "serve")["total_ns"], 11_000 * US);
        assert_eq!(report["trace"]["samples"], 2);
        assert_eq!(numbers(&report["quality"], ["unfinished_spans", "ends_without_begin"]), [0, 0]);
    }
}

#[test]
fn processes_and_categories_select() {
    let sandbox = Script::new().add_requests().sandbox();
    let helper = rewritten(&sandbox, "cut t.fxt --process helper");
    assert_eq!(counts(&helper), "lookup=10");
    assert_eq!(numbers(&helper["trace"], ["processes", "samples"]), [1, 0]);
    assert_eq!(
        counts(&rewritten(&sandbox, "cut t.fxt --pid 10 --categories -http,-app")),
        "query=10"
    );
    assert_eq!(
        counts(&rewritten(&sandbox, "cut t.fxt --categories d*,helper/*")),
        "lookup=10 query=10"
    );
}

#[test]
fn a_selection_that_cannot_be_meant_is_refused() {
    let sandbox = Script::new().add_requests().sandbox();
    for (selection, message) in [
        ("--from 1s", "outside the trace, which lasts 11.000ms"),
        ("--from 5ms --to 2ms", "ends before it starts"),
        ("--from 5", "with its unit"),
        ("--from 2027-01-15T08:00:00", "in UTC"),
        ("--process nginx", "it has server (10), helper (20)"),
        ("--process helper --from 10.5ms", "nothing in the trace matches"),
        (
            "--categories dbb",
            "no event is in a category that `dbb` takes; the trace has app, db, http, rpc",
        ),
    ] {
        refused(&sandbox, &format!("cut t.fxt {selection} -o out"), message);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn any_part_of_an_empty_trace_is_an_empty_trace() {
    let sandbox = Script::new().sandbox();
    for selection in ["--from 0s", "--from 1s --to -1s", "--process nginx", "--categories db"] {
        let line = format!("cut t.fxt {selection} -o out");
        sandbox.run(&mut sandbox.trace(&line)).succeeded().said("t.fxt has no events");
        assert_eq!(numbers(&json(&sandbox, "check out"), ["events", "damaged_places"]), [0, 0]);
    }
    assert!(json(&sandbox, "report out")["trace"]["start_unix_ns"].is_null());
}

#[test]
fn records_too_large_for_perfetto_are_counted_whether_or_not_events_need_sorting() {
    let (sandbox, name) = (Sandbox::default(), "core".into());
    let blob = LargeBlob { category: name, name, metadata: None, payload: &[0; 40_000] };
    for mut script in [Script::new(), unordered()] {
        script.on(MAIN).span(200..300, "last").save_with(&sandbox, Record::LargeBlob(blob));
        for line in ["cut t.fxt --from 0s -o out", "merge t.fxt -o out"] {
            sandbox.run(&mut sandbox.trace(line)).succeeded().said("left out 1 record that");
        }
    }
}

/// The same pids, ids and times since boot, on a host that booted 2 s later.
fn two_hosts() -> Sandbox {
    let sandbox = Script::new().add_requests().sandbox();
    Script::on_host("web2", WALL_CLOCK_NS + 2_000_000_000)
        .add_requests()
        .on(MAIN)
        .save(&sandbox, "u.fxt");
    sandbox
}

#[test]
fn hosts_are_aligned_and_kept_apart() {
    let sandbox = two_hosts();
    let report = rewritten(&sandbox, "merge u.fxt t.fxt");
    assert_eq!(counts(&report), "lookup=20 query=20 request=20 serve=2 session=20");
    assert_eq!(
        numbers(&report["trace"], ["duration_ns", "start_unix_ns", "processes"]),
        [2_011_000 * US, WALL_CLOCK_NS, 4]
    );
    assert_eq!(report["trace"]["hosts"], serde_json::json!(["web1", "web2"]));
    let slowest = json(&sandbox, "report out --span serve")["slowest"].take();
    let mut starts: Vec<_> = items(&slowest)
        .map(|slow| format!("{} {}", slow["place"]["process"], slow["at_ns"]))
        .collect();
    starts.sort();
    assert_eq!(starts, ["\"server @ web1\" 0", "\"server @ web2\" 2000000000"]);
}

const NAMED_SAMPLES: &str = "select count(*) from perf_sample s join stack_profile_callsite c on s.callsite_id = c.id \
    join stack_profile_frame f on c.frame_id = f.id join thread using (utid) where f.name = 'query' and thread.name = 'main'";

#[test]
#[ignore = "needs Perfetto"]
fn results_stand_alone_in_perfetto() {
    let sandbox = two_hosts();
    let flows_within_a_host = "select count(*) from flow join slice a on slice_out = a.id join slice b on slice_in = b.id \
        where a.name = 'request' and b.name = 'lookup' and b.ts - a.ts = 20000";
    let queries = [
        NAMED_SAMPLES,
        flows_within_a_host,
        "select count(*) from thread_state where state = 'S' and dur = 100000",
        "select count(*) from process where name is not null",
    ];
    for (line, expected) in [
        ("cut t.fxt --from 3.2ms --to 6.015ms", [2, 2, 3, 2]),
        ("cut t.fxt --process server --categories db", [10, 0, 10, 1]),
        ("merge t.fxt u.fxt", [20, 20, 20, 4]),
    ] {
        rewritten(&sandbox, line);
        assert_eq!(Perfetto::new(sandbox.path("out")).numbers(queries), expected, "{line}");
    }
    assert_agrees_with_perfetto(&sandbox, &sandbox.path("out"));
}

#[test]
#[ignore = "needs Perfetto and FXTRACE_SAMPLES"]
fn public_samples_survive_cut_and_merge() {
    let (sandbox, samples) = (Sandbox::default(), public_samples());
    let spans = |report: &Value| {
        items(&report["spans"]).map(|span| span["count"].as_u64().unwrap()).sum::<u64>()
    };
    let mut all_spans = 0;
    for path in samples.iter().map(|path| path.display()) {
        let original = json(&sandbox, &format!("report {path}"));
        assert_eq!(
            rewritten(&sandbox, &format!("cut {path} --from 0s"))["spans"],
            original["spans"],
            "{path}"
        );
        all_spans += spans(&original);
    }
    sandbox
        .run(sandbox.trace("merge -o out").args(&samples))
        .succeeded()
        .said("gives no wall-clock time");
    assert_eq!(spans(&json(&sandbox, "report out")), all_spans);
    assert_agrees_with_perfetto(&sandbox, &sandbox.path("out"));
}

#[test]
fn another_tools_notice_of_loss_is_kept() {
    let (sandbox, mut writer) = (Sandbox::default(), TraceWriter::new(None));
    writer.write_note(1, 5, "moment", &[]).unwrap();
    writer.write_uncounted_loss();
    writer.flush_to(&mut std::fs::File::create(sandbox.path("t.fxt")).unwrap()).unwrap();
    for line in ["cut t.fxt --from 0s", "merge t.fxt t.fxt"] {
        assert_eq!(rewritten(&sandbox, line)["quality"]["buffer_overflows"], 1, "{line}");
    }
}
