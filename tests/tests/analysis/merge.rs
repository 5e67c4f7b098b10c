//! `trace merge` on the files of one host, which repeat each other.

use crate::rewrite::{counts, rewritten};
use crate::script::{Script, US, WORKER};
use crate::{json, numbers, span};
use fxtrace_format::conventions::STILL_OPEN;
use fxtrace_format::record::EventKind;
use fxtrace_tests::{Sandbox, program};

#[test]
fn rotated_files_join_into_the_original() {
    let sandbox = Sandbox::default();
    let open_spans = || {
        let mut script = Script::new();
        script.begin(0, "serve").event(EventKind::AsyncBegin, 5, "session", 1, &[]);
        script
    };
    open_spans()
        .span(10..20, "request")
        .begin(30, "request")
        .samples(0..40, &["main"])
        .save(&sandbox, "1");
    open_spans()
        .begin(30, "request")
        .end(50)
        .begin(50, "request")
        .on(WORKER)
        .span(25..26, "late")
        .save(&sandbox, "2");
    open_spans()
        .begin(50, "request")
        .end(90)
        .event(EventKind::AsyncEnd, 95, "session", 1, &[])
        .end(100)
        .save(&sandbox, "3");
    let report = rewritten(&sandbox, "merge 3 1 2");
    assert_eq!(counts(&report), "late=1 request=3 serve=1 session=1");
    assert_eq!(
        [&span(&report, "request")["total_ns"], &span(&report, "serve")["total_ns"]],
        [70 * US, 100 * US]
    );
    assert_eq!(numbers(&report["quality"], ["unfinished_spans", "lost_ends"]), [0, 0]);
    // Without the middle file, a request's end is lost, and the others still nest.
    let report = rewritten(&sandbox, "merge 1 3");
    assert_eq!(span(&report, "serve")["total_ns"], 100 * US);
    assert_eq!(numbers(&report["quality"], ["unfinished_spans", "lost_ends"]), [0, 1]);
}

#[test]
fn overlapping_parts_are_written_once() {
    let sandbox = Script::new().add_requests().sandbox();
    for line in [
        "cut t.fxt --to 6.3ms -o a.gz",
        "cut t.fxt --from 4.1ms -o b",
        "cut t.fxt --from 5ms --to 5.5ms -o c",
    ] {
        sandbox.run(&mut sandbox.trace(line)).succeeded();
    }
    let original = json(&sandbox, "report t.fxt");
    for line in ["merge b c a.gz", "merge t.fxt t.fxt"] {
        let merged = rewritten(&sandbox, line);
        for part in ["spans", "functions", "counters", "quality"] {
            assert_eq!(merged[part], original[part], "{line}: {part}");
        }
    }
}

#[test]
fn files_that_hold_only_begins_or_only_ends_invent_no_unfinished_spans() {
    let sandbox = Sandbox::default();
    // Each file repeats only some of the begins of the spans that are open.
    for (name, begins, ends) in
        [("1", 0..10, 0..0), ("2", 5..20, 0..0), ("3", 0..8, 0..12), ("4", 0..0, 12..20)]
    {
        let mut script = Script::new();
        begins.for_each(|id| _ = script.event(EventKind::AsyncBegin, id, "conn", id, &[]));
        ends.for_each(|id| _ = script.event(EventKind::AsyncEnd, 100 + id, "conn", id, &[]));
        script.save(&sandbox, name);
    }
    let report = rewritten(&sandbox, "merge 4 2 3 1");
    assert_eq!(
        numbers(span(&report, "conn"), ["count", "unfinished", "total_ns"]),
        [20, 0, 2000 * US]
    );
    assert_eq!(numbers(&report["quality"], ["ends_without_begin", "lost_ends"]), [0, 0]);
}

#[test]
fn an_id_that_a_later_file_uses_again_is_no_repeat() {
    let sandbox = Sandbox::default();
    Script::new().life(0..20, "conn", 1).save(&sandbox, "1");
    Script::new().life(0..20, "conn", 1).life(30..35, "conn", 1).save(&sandbox, "2");
    Script::new().life(30..35, "conn", 1).life(40..41, "conn", 1).save(&sandbox, "3");
    let report = rewritten(&sandbox, "merge 1 2 3");
    assert_eq!(
        numbers(span(&report, "conn"), ["count", "unfinished", "total_ns"]),
        [3, 0, 26 * US]
    );
}

#[test]
fn spans_that_ended_between_two_snapshots_are_not_unfinished() {
    let (sandbox, mut first) = (Sandbox::default(), Script::new());
    first.begin(0, "serve").on(WORKER).begin(5, "job").event(
        EventKind::AsyncBegin,
        6,
        "conn",
        1,
        &[],
    );
    first.span(7..8, "step").note(10, STILL_OPEN, &[]).save(&sandbox, "1");
    Script::new()
        .begin(0, "serve")
        .span(500..501, "step")
        .note(510, STILL_OPEN, &[])
        .save(&sandbox, "2");
    let report = rewritten(&sandbox, "merge 1 2");
    assert_eq!(counts(&report), "conn=1 job=1 serve=0 step=2");
    assert_eq!(numbers(&report["quality"], ["unfinished_spans", "lost_ends"]), [1, 2]);
}

#[test]
fn over_a_thousand_files_merge_with_few_descriptors() {
    let sandbox = Sandbox::default();
    for file in 0..1100 {
        let (mut script, at) = (Script::new(), file * 10);
        // Each twentieth file is out of order, and so needs a sorted copy.
        let spans = if file % 20 == 0 { [at + 5, at] } else { [at, at + 5] };
        spans.into_iter().for_each(|at| _ = script.span(at..at + 1, "step"));
        script.save(&sandbox, &format!("part-{file}"));
    }
    let mut shell = sandbox.command("sh");
    shell
        .args(["-c", "ulimit -n 20; exec \"$0\" merge part-* -o out"])
        .arg(program("trace-under-test"));
    sandbox.run(&mut shell).succeeded();
    assert_eq!(counts(&json(&sandbox, "report out")), "step=2200");
}

#[test]
fn a_real_program_with_more_open_spans_than_a_file_repeats() {
    let sandbox = Sandbox::default();
    let mut record = sandbox.trace("record --rotate 1MiB -o part.fxt --");
    record.arg(program("scripted")).args(["async=conn"].repeat(100_000)).arg("work=50000");
    sandbox.run(&mut record).succeeded();
    let mut shell = sandbox.command("sh");
    shell.args(["-c", "exec \"$0\" merge part-* -o out"]).arg(program("trace-under-test"));
    sandbox.run(&mut shell).succeeded();
    let report = json(&sandbox, "report out");
    assert_eq!(numbers(span(&report, "conn"), ["count", "unfinished"]), [100_000, 0]);
    assert_eq!(numbers(&report["quality"], ["ends_without_begin", "lost_ends"]), [0, 0]);
}
