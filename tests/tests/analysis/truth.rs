//! What a trace says about its own gaps, unfinished spans and reused ids reaches every reader.

use crate::convert::duckdb;
use crate::script::{HELPER, MAIN, Script, US, flag};
use crate::{assert_says, items, json, numbers, printed, span};
use fxtrace_format::conventions::ids::ID_STRIDE;
use fxtrace_format::conventions::{Completeness, Missing, STILL_OPEN, UNFINISHED_ARGUMENT};
use fxtrace_format::record::{EventKind, Thread};
use fxtrace_tests::Sandbox;

/// `helper` exits inside two spans after 10 ms. Two seconds later another program gets its pid.
fn reused_pid() -> Sandbox {
    let (mut script, unfinished) = (Script::new(), [flag(UNFINISHED_ARGUMENT)]);
    script.on(HELPER).begin(0, "work").event(EventKind::AsyncBegin, 0, "job", 1, &[]);
    script.event(EventKind::End, 10_000, "", 0, &unfinished);
    script.event(EventKind::AsyncEnd, 10_000, "job", 1, &unfinished);
    let successor = Thread { pid: HELPER.pid + ID_STRIDE, tid: HELPER.tid + ID_STRIDE };
    script.writer.name_process(successor.pid, b"successor");
    script.writer.name_thread(successor, b"successor");
    script.on(successor).span(2_000_000..2_001_000, "later").sandbox()
}

#[test]
fn a_span_stops_with_its_process_and_a_reused_pid_is_another_process() {
    let sandbox = reused_pid();
    let report = json(&sandbox, "report t.fxt --slowest 3");
    for name in ["work", "job"] {
        assert_eq!(numbers(span(&report, name), ["count", "unfinished", "total_ns"]), [0, 1, 0]);
    }
    assert_says(
        &printed(&sandbox, "report t.fxt --slowest 3"),
        &[
            "work was unfinished after 10.0 ms, from 0.000000s on helper (20) Cause",
            "later took 1.00 ms, from 2.000000s on successor (20)",
        ],
    );
    for (selection, spans) in [("--pid 20", 3), ("--process successor", 1)] {
        printed(&sandbox, &format!("cut t.fxt {selection} -o out"));
        assert_eq!(items(&json(&sandbox, "report out")["spans"]).count(), spans);
    }
}

#[test]
#[ignore = "needs DuckDB for Python"]
fn parquet_has_the_kernels_ids_and_unique_ones() {
    let sandbox = reused_pid();
    printed(&sandbox, "convert t.fxt --to parquet");
    let query = "select process, pid, tid, upid, duration_ns, finished from 't-parquet/spans.parquet' where kind = 'thread' order by 1";
    assert_eq!(
        duckdb(&sandbox, query),
        "helper|20|20|20|10000000|False\nsuccessor|20|20|10000020|1000000|True"
    );
}

#[test]
fn a_span_that_is_open_at_a_snapshot_lasts_until_then_even_in_a_merged_trace() {
    let mut script = Script::new();
    script.begin(0, "request").event(EventKind::AsyncBegin, 0, "job", 1, &[]);
    let sandbox = script.note(300_000, STILL_OPEN, &[]).sandbox();
    Script::new().on(HELPER).span(9_000_000..9_000_001, "later").save(&sandbox, "u.fxt");
    printed(&sandbox, "merge t.fxt u.fxt -o both.fxt");
    for file in ["t.fxt", "both.fxt"] {
        let report = json(&sandbox, &format!("report {file} --slowest 2"));
        for open in items(&report["slowest"]) {
            assert!(open["unfinished"] == true && open["duration_ns"] == 300_000 * US, "{open:#}");
        }
    }
}

#[test]
fn what_is_missing_is_said_by_every_copy() {
    let mut script = Script::new();
    script.writer.write_completeness(Completeness::Growing);
    for time in [0, 5000] {
        script.writer.write_missing(&Missing::new("CPU samples", "perf is denied"), time * US);
    }
    let gap = Missing {
        pid: HELPER.pid,
        from_ns: Some(8000 * US),
        ..Missing::new("events", "it called chroot")
    };
    script.writer.write_missing(&gap, 8000 * US);
    let sandbox = script.on(MAIN).add_requests().sandbox();
    for line in [
        "cut t.fxt --from 0s",
        "cut t.fxt --from 1ms --to 2ms --process server",
        "merge t.fxt t.fxt",
    ] {
        printed(&sandbox, &format!("{line} -o out"));
        for file in ["t.fxt", "out"] {
            let text = printed(&sandbox, &format!("report {file}"));
            assert_eq!(
                text.matches("the trace lacks CPU samples: perf is denied").count(),
                1,
                "{text}"
            );
            assert_says(&text, &["the trace lacks the end of the recording"]);
            let has_gap =
                text.contains("lacks events in process 20 from 0.008000s: it called chroot");
            assert_eq!(has_gap, file == "t.fxt" || !line.contains("--process"), "{line}: {text}");
            assert!(!text.contains("nothing was dropped"), "{text}");
        }
    }
    assert_eq!(json(&sandbox, "report t.fxt")["trace"]["processes"], 2);
    assert_eq!(json(&sandbox, "check t.fxt")["cut_short"], true);
}

#[test]
fn a_copy_of_a_damaged_trace_says_so_and_a_complete_trace_lacks_nothing() {
    let mut script = Script::new();
    script.writer.write_completeness(Completeness::Growing);
    script.add_requests().writer.write_completeness(Completeness::Complete);
    assert_says(&printed(&script.sandbox(), "report t.fxt"), &["nothing was dropped"]);
    let (sandbox, bytes) =
        (Sandbox::default(), Script::new().span(0..1, "a").span(2..3, "a").bytes());
    std::fs::write(sandbox.path("t.fxt"), &bytes[..bytes.len() - 20]).unwrap();
    for line in ["cut t.fxt --from 0s -o out", "merge t.fxt -o out"] {
        printed(&sandbox, line);
        assert_says(&printed(&sandbox, "report out"), &["lacks records: t.fxt was damaged"]);
    }
}

#[test]
fn a_gap_before_the_first_record_is_given_by_its_length() {
    let mut script = Script::new();
    let gap = Missing {
        from_ns: Some(1000 * US),
        until_ns: Some(4000 * US),
        ..Missing::new("events", "the manager died")
    };
    script.writer.write_missing(&gap, 5000 * US);
    let text = printed(&script.span(5000..6000, "step").sandbox(), "report t.fxt");
    assert_says(&text, &["lacks events for 3.00 ms before its first record: the manager died"]);
}
