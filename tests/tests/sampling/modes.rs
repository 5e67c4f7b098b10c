//! Sampling beside the rest of a recording's options.

use crate::support::{Lab, interrupt, request_work, with_workload};
use fxtrace_tests::Perfetto;

const WORK: [&str; 2] = ["on_request", "original_work"];

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn each_snapshot_has_named_stacks_up_to_its_moment() {
    let sandbox = with_workload("");
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 200"));
    let start =
        format!("start ring --buffering-mode circular --sample --pid {}", program.child.id());
    sandbox.run(&mut sandbox.trace(&start)).succeeded();
    for (name, least) in [("first.fxt", 180), ("second.fxt", 380)] {
        request_work(&mut program);
        sandbox.run(&mut sandbox.trace(&format!("snapshot ring -o {name}"))).succeeded();
        sandbox.profile(name).assert_stacks(&WORK);
        let [samples] = Perfetto::new(sandbox.path(name)).numbers([
            "select count(*) from perf_sample join thread using (utid) where name = 'workload'",
        ]);
        assert!(samples >= least, "{samples}");
    }
    sandbox.run(&mut sandbox.trace("stop ring")).succeeded();
}

#[test]
fn every_buffering_mode_has_named_stacks() {
    let sandbox = with_workload("");
    for mode in ["streaming", "oneshot", "circular"] {
        let (profile, _) =
            sandbox.record(&format!("--sample --buffering-mode {mode} -- ./workload named 100"));
        profile.assert_stacks(&["_start", "main", "original_work"]);
    }
}

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn each_rotated_file_has_named_stacks() {
    let sandbox = with_workload("");
    let line = "record --sample=5000 --rotate 64KiB -o part.fxt -- ./workload named 2500";
    sandbox.run(&mut sandbox.trace(line)).succeeded();
    // Files end between the profiler's batches, so one may hold only switches, or the first few samples.
    let files = (1..).map(|number| format!("part-{number:04}.fxt"));
    let sampled: Vec<_> = files
        .take_while(|name| sandbox.path(name).exists())
        .map(|name| (sandbox.profile(&name), name))
        .filter(|(profile, _)| profile.samples.len() >= 200)
        .collect();
    assert!(sampled.len() >= 3, "{} files have samples", sampled.len());
    for (profile, _) in &sampled {
        profile.assert_stacks(&["_start", "main", "original_work"]);
    }
    let (profile, name) = &sampled[2];
    let [named] = Perfetto::new(sandbox.path(name)).numbers([
        "select count(*) from perf_sample join thread using (utid) where name = 'workload'",
    ]);
    assert_eq!(named as usize, profile.samples.len());
}

#[test]
fn a_ring_that_has_wrapped_still_has_named_stacks() {
    let line =
        "--sample=10000 --buffering-mode circular --buffer-size 64KiB -- ./workload named 3000";
    let (profile, _) = with_workload("").record(line);
    profile.assert_stacks(&["_start", "main", "original_work"]);
    assert!(profile.samples.len() < 24_000, "{profile}");
}

#[test]
#[ignore = "needs perf"]
fn concurrent_recordings_keep_their_own_rate_and_unwinding() {
    let sandbox = with_workload("");
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 500"));
    let recordings = ["--sample=200 -o slow.fxt", "--sample=2000 --unwind fp -o fast.fxt"]
        .map(|line| sandbox.attach_to(&program, line));
    request_work(&mut program);
    let _ = recordings.map(interrupt);
    let (slow, fast) = (sandbox.profile("slow.fxt"), sandbox.profile("fast.fxt"));
    slow.assert_stacks(&WORK);
    assert!(fast.through(&WORK).is_empty(), "{fast}");
    assert!((8..=12).contains(&(fast.samples.len() / slow.samples.len())), "{slow}\n{fast}");
}

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn the_profiler_traces_itself_only_when_asked() {
    let sandbox = with_workload("");
    for (categories, expected) in [("", [0, 0]), ("--categories debug.profiler", [3, 1])] {
        sandbox.record(&format!("--sample {categories} -- ./workload named 100"));
        let found = Perfetto::new(sandbox.path("out.fxt")).numbers([
            "select count(distinct name) from slice where category = 'debug.profiler'",
            "select count(*) from counter_track where name glob 'queue:*'",
        ]);
        assert_eq!(found, expected);
    }
}
