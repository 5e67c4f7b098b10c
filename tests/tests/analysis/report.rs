//! A report's tables.

use crate::script::{HELPER, MAIN, Script, US, WORKER, number, text};
use crate::{items, json, numbers, public_samples, span};
use fxtrace_format::conventions as own;
use fxtrace_format::record::{Argument, EventKind, Metadata, Record, Value};
use fxtrace_tests::{Perfetto, Sandbox};
use std::path::Path;

const TIMES: [&str; 6] = ["count", "total_ns", "self_ns", "p50_ns", "p99_ns", "max_ns"];

#[test]
fn spans_functions_and_counters_are_summed() {
    let sandbox = Script::new().add_requests().sandbox();
    let report = json(&sandbox, "report t.fxt");
    assert_eq!(
        numbers(span(&report, "query"), TIMES),
        [10, 1055 * US, 1055 * US, 105 * US, 110 * US, 110 * US]
    );
    assert_eq!(numbers(span(&report, "request"), TIMES)[..3], [10, 5000 * US, 3945 * US]);
    assert_eq!(numbers(span(&report, "session"), TIMES)[..2], [10, 7000 * US]);
    let functions = items(&report["functions"]).map(|found| {
        (found["function"].as_str().unwrap(), numbers(found, ["self_samples", "total_samples"]))
    });
    assert_eq!(functions.collect::<Vec<_>>(), [("main", [10, 20]), ("query", [10, 10])]);
    let heap =
        ["min", "mean", "max", "last"].map(|field| report["counters"][0][field].as_f64().unwrap());
    assert_eq!(heap, [100.0, 550.0, 1000.0, 1000.0]);
    let text = sandbox.run(&mut sandbox.trace("report t.fxt")).succeeded();
    text.said("11.0 ms from 2027-01-15T08:00:00.000Z on web1: 2 processes, 3 threads")
        .said("10  1.05 ms  1.05 ms   105 us   110 us   110 us  query")
        .said("nothing was dropped");
}

#[test]
fn quantiles_of_many_spans_are_within_a_percent() {
    let mut script = Script::new();
    (1..=10_000).for_each(|length| _ = script.span(length * 20_000..length * 20_001, "step"));
    let [p50, p99, max] = numbers(
        span(&json(&script.sandbox(), "report t.fxt"), "step"),
        ["p50_ns", "p99_ns", "max_ns"],
    );
    assert!(
        p50.abs_diff(5000 * US) <= 50 * US && p99.abs_diff(9900 * US) <= 99 * US,
        "{p50} {p99}"
    );
    assert_eq!(max, 10_000 * US);
}

#[test]
fn a_task_counts_once_by_its_whole_life() {
    let mut script = Script::new();
    // In the file, the worker's last poll and the end come before the first poll and the begin.
    script.on(WORKER).poll(500..510, "task", 1).event(EventKind::AsyncEnd, 510, "task", 1, &[]);
    script.on(MAIN).poll(10..30, "task", 1).event(EventKind::AsyncBegin, 10, "task", 1, &[]);
    script.poll(600..640, "task", 2);
    // This one's async span was lost.
    script.poll(700..701, "task", 3).poll(799..800, "task", 3);
    let report = json(&script.sandbox(), "report t.fxt");
    assert_eq!(
        numbers(span(&report, "task"), TIMES),
        [3, 640 * US, 72 * US, 100 * US, 500 * US, 500 * US]
    );
}

#[test]
fn a_task_that_sleeps_through_many_others_counts_once() {
    let mut script = Script::new();
    script.poll(0..1, "sleeper", 1);
    (2..250_002).for_each(|id| _ = script.poll(id * 2..id * 2 + 1, "brief", id));
    script.poll(600_000..600_001, "sleeper", 1).life(0..600_001, "sleeper", 1);
    let report = json(&script.sandbox(), "report t.fxt");
    assert_eq!(numbers(span(&report, "sleeper"), ["count", "total_ns"]), [1, 600_001 * US]);
    assert_eq!(span(&report, "brief")["count"], 250_000);
}

/// What other tools write: complete events inner first, and async ids that are used again.
pub fn unordered() -> Script {
    let mut script = Script::new();
    script
        .complete(20..30, "inner")
        .complete(40..45, "inner")
        .complete(10..100, "outer")
        .complete(100..110, "outer");
    script.on(WORKER).event(EventKind::AsyncBegin, 10, "read", 7, &[]).event(
        EventKind::AsyncBegin,
        50,
        "read",
        7,
        &[],
    );
    script.on(HELPER).event(EventKind::AsyncEnd, 20, "read", 7, &[]).event(
        EventKind::AsyncEnd,
        53,
        "read",
        7,
        &[],
    );
    script
}

#[test]
fn events_out_of_order_are_sorted() {
    let report = json(&unordered().sandbox(), "report t.fxt");
    assert_eq!(numbers(span(&report, "outer"), TIMES)[..3], [2, 100 * US, 85 * US]);
    assert_eq!(
        numbers(span(&report, "read"), ["count", "total_ns", "max_ns"]),
        [2, 13 * US, 10 * US]
    );
}

#[test]
fn sorting_keeps_the_notices_of_loss() {
    let sandbox = Sandbox::default();
    unordered().save_with(&sandbox, Record::Metadata(Metadata::BufferOverflow { provider: 1 }));
    assert_eq!(json(&sandbox, "report t.fxt")["quality"]["buffer_overflows"], 1);
}

#[test]
fn quality_owns_up_to_every_loss() {
    let mut script = Script::new();
    script.begin(0, "open").span(10..60, own::WAIT_SPAN).begin(70, "gapped");
    script.event(
        EventKind::End,
        80,
        "",
        0,
        &[Argument::new(own::END_LOST_ARGUMENT, Value::Bool(true))],
    );
    script.event(EventKind::AsyncEnd, 85, "early", 1, &[]);
    for name in [own::DROPPED_EVENTS, own::DROPPED_EVENTS, own::LOST_SAMPLES] {
        script.note(90, name, &[number("count", 600), text("cause", "a full buffer")]);
    }
    script.note(90, own::SAMPLING_COVERAGE, &[number("cpu_ns", 1000), number("sampled_ns", 400)]);
    script.samples(100..400, &["main"]).samples(400..500, &["[stack cut: too deep]", "recurse"]);
    let sandbox = script.sandbox();
    let mut outcome = sandbox.run(&mut sandbox.trace("report t.fxt")).succeeded();
    for line in [
        "1,200 events dropped: a full buffer",
        "600 samples lost: a full buffer",
        "1 cut stack (25.0%): [stack cut: too deep]",
        "1 span unfinished",
        "1 span cut short by a gap",
        "1 end without a begin",
        "tracing itself added 50.0 us",
        "only 40.0% of",
    ] {
        outcome = outcome.said(line);
    }
}

/// Compares each name's count, total and maximum. Perfetto holds instants as empty slices, so those
/// are told apart by what `check` counts.
pub fn assert_agrees_with_perfetto(sandbox: &Sandbox, path: &Path) {
    let spans = "from slice where dur >= 0 and coalesce(category, '') != 'fxtrace'";
    let [rows, all, unfinished] = Perfetto::new(path).rows([
        &format!("select lower(hex(name)) || ' ' || sum(dur) || ' ' || max(dur) {spans} group by hex(name) having sum(dur) > 0"),
        "select count(*) from slice where dur >= 0",
        "select count(*) from slice where dur = -1",
    ]);
    let (report, census) = (
        json(sandbox, &format!("report {}", path.display())),
        json(sandbox, &format!("check {}", path.display())),
    );
    let timed = items(&report["spans"])
        .filter(|span| span["total_ns"] != 0 && span["name"] != own::WAIT_SPAN);
    // Like-named spans of different programs have a row each.
    let mut by_name = std::collections::BTreeMap::<String, (u64, u64)>::new();
    for span in timed {
        let name = span["name"].as_str().unwrap().bytes().map(|byte| format!("{byte:02x}"));
        let (total, max) = by_name.entry(name.collect()).or_default();
        *total += span["total_ns"].as_u64().unwrap();
        *max = span["max_ns"].as_u64().unwrap().max(*max);
    }
    let mut ours: Vec<_> =
        by_name.iter().map(|(name, (total, max))| format!("{name} {total} {max}")).collect();
    let mut theirs: Vec<_> = rows.iter().map(|row| row.trim_matches('"').to_owned()).collect();
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs, "{path:?}");
    let instants: u64 =
        ["instant", "async-instant"].iter().filter_map(|kind| census["kinds"][kind].as_u64()).sum();
    let count: u64 = items(&report["spans"]).map(|span| span["count"].as_u64().unwrap()).sum();
    assert_eq!(
        [(count + instants).to_string(), report["quality"]["unfinished_spans"].to_string()],
        [&*all[0], &*unfinished[0]],
        "{path:?}"
    );
}

#[test]
#[ignore = "needs Perfetto"]
fn spans_agree_with_perfetto() {
    for mut script in [Script::new(), unordered()] {
        let sandbox = script.on(WORKER).begin(200, "open").add_requests().sandbox();
        assert_agrees_with_perfetto(&sandbox, &sandbox.path("t.fxt"));
    }
}

#[test]
#[ignore = "needs Perfetto and FXTRACE_SAMPLES"]
fn public_samples_agree_with_perfetto() {
    for path in public_samples() {
        assert_agrees_with_perfetto(&Sandbox::default(), &path);
    }
}
