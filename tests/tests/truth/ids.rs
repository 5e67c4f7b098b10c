//! Pids and tids that stand for more than one program or thread, and ids that two processes choose alike.

use crate::read::{Trace, record};
use fxtrace_format::conventions::ids::{ID_STRIDE, kernel_id};
use fxtrace_format::record::EventKind;
use fxtrace_format::stacks::Sample;
use fxtrace_tests::{Perfetto, Sandbox, program, wait_for};

#[test]
fn the_program_after_an_exec_is_another_process() {
    let (_, trace) = record("", "$0 dies exec");
    let (before, after) = (trace.one("outer"), trace.one("later"));
    assert!(before.is_unfinished && !after.is_unfinished);
    assert_eq!([after.thread.pid, after.thread.tid], [before.thread.pid + ID_STRIDE; 2]);
}

#[test]
#[ignore = "needs perf events"]
fn samples_belong_to_the_program_whose_spans_they_fall_in() {
    let (_, trace) = record("--sample", "$0 dies exec; $0 lives");
    let spans = [trace.one("inner")].into_iter().chain(trace.all("later"));
    for span in spans {
        let is_spinning = |sample: &&Sample| {
            kernel_id(sample.pid.into()) == kernel_id(span.thread.pid)
                && (span.time_ns..span.time_ns + 5_000_000).contains(&sample.time_ns)
                && sample.stack.iter().any(|frame| frame.function.contains("spin"))
        };
        assert!(trace.samples.iter().filter(is_spinning).all(|it| it.thread() == span.thread));
        assert!(trace.samples.iter().any(|it| it.thread() == span.thread), "{span:?}");
    }
    // The fixture's few samples from before its first span are its own too.
    let is_fixture =
        |it: &&Sample| it.stack.iter().any(|frame| frame.module.path.ends_with("truth-fixture"));
    let has_spans =
        |it: &Sample| trace.events.iter().any(|event| event.thread.pid == it.thread().pid);
    assert!(trace.samples.iter().filter(is_fixture).all(has_spans));
    assert_ne!(trace.one("inner").thread.pid, trace.all("later")[0].thread.pid);
}

#[test]
#[ignore = "needs root, to make a pid namespace, and Perfetto"]
fn a_reused_pid_or_tid_is_another_process_or_thread() {
    let sandbox = wait_for("a run that gets its ids", || {
        let sandbox = Sandbox::default();
        let mut unshare = sandbox.command("unshare");
        unshare.args(["-pf", "--mount-proc"]).arg(program("trace-under-test"));
        unshare.args(["record", "-o", "t.fxt", "--"]).arg(program("truth-fixture"));
        sandbox.run(unshare.arg("reuses-ids")).succeeded();
        (!sandbox.path("taken").exists()).then_some(sandbox)
    });
    let [rows] = Perfetto::new(sandbox.path("t.fxt")).rows([
        "select slice.name || ' ' || process.name || ' ' || tid as row from slice
            join thread_track on track_id = thread_track.id join thread using (utid)
            join process using (upid) where depth = 0 and category = 'app' order by ts",
    ]);
    let rows: Vec<_> = rows.iter().map(|row| row.trim_matches('"')).collect();
    let expected = [
        "outer dies 500",
        "later lives 10000500",
        "first reuses-ids 600",
        "second reuses-ids 10000600",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn small_ids_stay_apart_and_a_flow_between_processes_joins() {
    for options in ["", "--buffering-mode circular"] {
        let (_, trace) = record(options, "$0 parent");
        let [parent, child] = trace.all("request")[..] else { panic!("{trace:#?}") };
        assert!(parent.id != child.id && parent.end_ns < child.end_ns && !child.is_unfinished);
        let ids = flow_ids(&trace);
        // Parent sends, child sends, parent takes, child takes, and then the crossing.
        assert_eq!(ids, [parent.id, child.id, parent.id, child.id, ids[4], ids[4]]);
    }
}

fn flow_ids(trace: &Trace) -> Vec<u64> {
    let flows = trace.all("flow").into_iter().filter(|event| event.kind != EventKind::Instant);
    flows.map(|event| event.id).collect()
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_pairs_small_ids_in_the_same_way() {
    let (sandbox, trace) = record("", "$0 parent");
    let [flows, requests] = Perfetto::new(sandbox.path("t.fxt")).rows([
        "select a.name || '/' || b.name as row from flow join slice a on a.id = slice_out
            join slice b on b.id = slice_in order by a.ts",
        "select dur from slice where name = 'request' order by ts",
    ]);
    let flows: Vec<_> = flows.iter().map(|row| row.trim_matches('"')).collect();
    assert_eq!(
        flows,
        ["parent sends/parent takes", "child sends/child takes", "crossing begins/crossing ends"]
    );
    let lengths = trace.all("request").into_iter().map(|it| it.end_ns.unwrap() - it.time_ns);
    assert_eq!(requests, lengths.map(|ns| ns.to_string()).collect::<Vec<_>>());
}
