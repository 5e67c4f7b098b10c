//! What a launched program writes is what the trace holds.

use crate::shape::Judge;
use crate::stage::Stage;
use fxtrace_tests::{Perfetto, Sandbox, program};

const CLOCKS: [&str; 2] = ["", "clock_gettime"];

judged!(
    threads_lose_nothing_without_a_flush,
    a_sudden_death_keeps_every_event_and_the_open_span,
    hundreds_of_brief_programs_all_appear,
    a_thread_that_only_traces_loses_nothing,
    guards_may_end_in_any_order,
    spans_past_the_depth_limit_are_counted,
    categories_select_events,
);

fn threads_lose_nothing_without_a_flush(judge: Judge) {
    for clock in CLOCKS {
        let sandbox = Sandbox::default();
        sandbox
            .run(
                sandbox
                    .recorder("-o t.fxt", "brief-threads=1000 parked-threads=1000")
                    .env("FXTRACE_CLOCK", clock),
            )
            .succeeded();
        let shape =
            judge.shape(sandbox.path("t.fxt")).is(&[("outer@0", 20_000), ("inner@1", 20_000)]);
        assert_eq!((shape.threads, shape.dropped), (2000, 0));
    }
}

fn a_sudden_death_keeps_every_event_and_the_open_span(judge: Judge) {
    for (death, status) in [("_exit", 0), ("abort", 134), ("segfault", 139), ("kill", 137)] {
        for clock in CLOCKS {
            let sandbox = Sandbox::default();
            let mut recorder =
                sandbox.recorder("-o t.fxt", &format!("open=dying work=5000 {death}"));
            sandbox.run(recorder.env("FXTRACE_CLOCK", clock)).exited_with(status);
            judge.shape(sandbox.path("t.fxt")).is(&[
                ("dying@0!", 1),
                ("outer@1", 5000),
                ("inner@2", 5000),
            ]);
        }
    }
}

fn hundreds_of_brief_programs_all_appear(judge: Judge) {
    for clock in CLOCKS {
        let sandbox = Sandbox::default();
        let script =
            r#"for i in $(seq 100); do "$0" work=3 & "$0" work=3 & "$0" work=3; wait; done"#;
        let mut recorder = sandbox.trace("record -o t.fxt -- sh -c");
        sandbox
            .run(recorder.arg(script).arg(program("scripted")).env("FXTRACE_CLOCK", clock))
            .succeeded()
            .said("(300)");
        assert_eq!(
            judge.shape(sandbox.path("t.fxt")).is(&[("outer@0", 900), ("inner@1", 900)]).processes,
            300
        );
    }
}

fn a_thread_that_only_traces_loses_nothing(judge: Judge) {
    // Each is more than the provider's buffer holds.
    let count = if judge == Judge::Perfetto { 500_000 } else { 2_000_000 };
    for clock in CLOCKS {
        let sandbox = Sandbox::default();
        sandbox
            .run(sandbox.recorder("-o t.fxt", &format!("work={count}")).env("FXTRACE_CLOCK", clock))
            .succeeded();
        assert_eq!(
            judge
                .shape(sandbox.path("t.fxt"))
                .is(&[("outer@0", count), ("inner@1", count)])
                .dropped,
            0
        );
        assert_eq!(sandbox.summary().total().events, 2 * count as u64);
    }
}

fn guards_may_end_in_any_order(judge: Judge) {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt", "open=a open=b close-outermost instant=x next=c instant=y close instant=z async=task async-close").succeeded();
    let expected = [
        ("a@0", 1),
        ("b@1", 1),
        ("b@0", 1),
        ("x@1", 1),
        ("c@0", 1),
        ("y@1", 1),
        ("z@0", 1),
        ("task@0", 1),
    ];
    judge.shape(sandbox.path("t.fxt")).is(&expected);
}

fn spans_past_the_depth_limit_are_counted(judge: Judge) {
    let sandbox = Sandbox::default();
    sandbox
        .record("-o t.fxt", "recurse=600 instant=after")
        .succeeded()
        .said("100 events were dropped");
    let shape = judge.shape(sandbox.path("t.fxt"));
    assert_eq!(
        (shape.events(), shape.dropped, shape.count("level@499"), shape.count("after@0")),
        (501, 100, 1, 1)
    );
}

fn categories_select_events(judge: Judge) {
    let cases: [(&str, &[(&str, i64)]); 5] = [
        ("", &[("outer@0", 1), ("inner@1", 1), ("x@0", 1)]),
        ("--categories db", &[("inner@0", 1)]),
        ("--categories -db,-misc", &[("outer@0", 1)]),
        ("--categories d*,debug.* --categories m*", &[("inner@0", 1), ("x@0", 1), ("secret@0", 1)]),
        ("--categories script*/app,other/db", &[("outer@0", 1)]),
    ];
    for (options, expected) in cases {
        let sandbox = Sandbox::default();
        sandbox.record(&format!("-o t.fxt {options}"), "work=1 instant=x secret").succeeded();
        judge.shape(sandbox.path("t.fxt")).is(expected);
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn arguments_counters_and_names_reach_perfetto() {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt", "name=renamed arguments").succeeded();
    let of =
        |slice| format!("from slice join args using (arg_set_id) where slice.name = '{slice}'");
    let [types, long, counters, names] = Perfetto::new(sandbox.path("t.fxt")).rows([
        &format!("select key, value_type, display_value {} order by key", of("types")),
        &format!("select key, length(string_value) > 10000, replace(string_value, '€', '') {} order by key", of("long")),
        "select name, value from counter join process_counter_track as track on track_id = track.id order by name",
        "select distinct process.name, thread.name from thread_track join thread using (utid) join process using (upid)",
    ]);
    let expected = [
        "bool,bool,true",
        "bytes,string,unknown",
        "double,real,0.5",
        "i32,int,-1",
        "i64,int,-3",
        "koid,int,7",
        "null,string,null",
        "pointer,pointer,0x10",
        "some,int,8",
        "text,string,\"é\"\"\"",
        "u32,int,2",
        "u64,int,4",
    ];
    assert_eq!(types, expected);
    assert_eq!(long, ["short,0,kept", "text,1,\"\""]);
    assert_eq!(counters, ["heap:bytes:0,4096", "heap:share:0,0.25"]);
    assert_eq!(names, ["renamed,a thread with a name longer than the kernel's"]);
}

#[test]
#[ignore = "needs Perfetto"]
fn flows_join_the_right_slices() {
    for clock in CLOCKS {
        let sandbox = Sandbox::default();
        sandbox.run(sandbox.recorder("-o t.fxt", "flows").env("FXTRACE_CLOCK", clock)).succeeded();
        let [arrows] = Perfetto::new(sandbox.path("t.fxt")).rows([
            "select a.name as origin, b.name from flow join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1, 2",
        ]);
        assert_eq!(
            arrows,
            ["lone flow,other thread", "sender,other process", "sender,other thread"]
        );
    }
}

#[test]
fn times_are_boottime_on_either_clock() {
    for clock in CLOCKS {
        let (sandbox, before) = (Sandbox::default(), fxtrace_ipc::clock::boottime_ns());
        sandbox
            .run(sandbox.recorder("-o t.fxt", "work=100").env("FXTRACE_CLOCK", clock))
            .succeeded();
        let window = before..fxtrace_ipc::clock::boottime_ns();
        let (mut reader, mut events) =
            (fxtrace_format::Reader::new(std::fs::File::open(sandbox.path("t.fxt")).unwrap()), 0);
        while let Some(entry) = reader.next().unwrap() {
            if let fxtrace_format::record::Record::Event(event) = entry.record {
                assert!(window.contains(&entry.tables.nanos(event.timestamp)));
                events += 1;
            }
        }
        assert_eq!(events, 400);
    }
}

#[test]
fn writing_allocates_nothing() {
    // Plainly, while dropping, and to two backends.
    for (options, first_step) in
        [("", ""), ("--when-full drop --provider-buffer-size 256KiB", ""), ("", "in-process=*")]
    {
        let sandbox = Sandbox::default();
        let outcome = sandbox
            .record(&format!("-o /dev/null {options}"), &format!("{first_step} count-allocations"));
        assert_eq!(outcome.succeeded().stdout, "0 allocations\n");
        let total = sandbox.summary().total();
        assert_eq!(total.events + total.dropped, 3000 * 12);
    }
}
