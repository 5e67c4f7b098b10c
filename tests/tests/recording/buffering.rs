//! Circular and oneshot buffers, and rotation.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers, interrupt};
use fxtrace_tests::Sandbox;
use std::fs;

judged!(
    a_circular_buffer_stays_whole_and_fair,
    a_oneshot_buffer_keeps_the_beginning,
    rotated_files_stand_alone
);

fn a_circular_buffer_stays_whole_and_fair(judge: Judge) {
    let sandbox = Sandbox::default();
    let (_manager, mut quiet, mut chatty) =
        (sandbox.manager(), sandbox.service(""), sandbox.service(""));
    await_providers(&sandbox.client(), 2);
    let recorder =
        sandbox.attach("-o t.fxt --buffering-mode circular --buffer-size 512KiB --when-full wait");
    quiet.run("instant=quiet");
    chatty.run("instant=old async=old-task async-close async=task open=long parked-threads=2 work=200000 close instant=last");
    interrupt(recorder).succeeded().said("overwritten");
    let shape = judge.shape(sandbox.path("t.fxt"));
    assert!(
        ["quiet@0", "task@0!", "long@0", "last@0"].iter().all(|key| shape.count(key) == 1),
        "{shape:?}"
    );
    assert!(
        shape.count("outer@1") > 4000
            && (shape.count("outer@1") - shape.count("inner@2")).abs() <= 1,
        "{shape:?}"
    );
    shape.has_only(&["quiet@0", "task@0!", "long@0", "last@0", "outer@1", "inner@2"]);
    assert!(fs::metadata(sandbox.path("t.fxt")).unwrap().len() <= 11 * (512 << 10));
}

fn a_oneshot_buffer_keeps_the_beginning(judge: Judge) {
    let sandbox = Sandbox::default();
    sandbox
        .record(
            "-o t.fxt --buffering-mode oneshot --buffer-size 256KiB",
            "instant=first work=50000 instant=last",
        )
        .succeeded();
    let shape = judge.shape(sandbox.path("t.fxt"));
    assert_eq!(
        (shape.count("first@0"), shape.count("last@0"), shape.events() + shape.dropped),
        (1, 0, 100_002)
    );
    assert!(shape.events() > 6000);
}

fn rotated_files_stand_alone(judge: Judge) {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("t-0007.fxt"), "from an earlier run").unwrap();
    sandbox
        .record(
            "-o t.fxt --rotate 256KiB --keep 3",
            "async=task open=long work=50000 instant=last kill",
        )
        .exited_with(137);
    let files = sandbox.files(".fxt");
    assert!(
        files.len() == 4 && files[0] == "t-0007.fxt" && files[1].as_str() > "t-0015.fxt",
        "{files:?}"
    );
    let mut lasts = 0;
    for file in &files[1..] {
        assert!(fs::metadata(sandbox.path(file)).unwrap().len() <= 256 << 10);
        let shape = judge.shape(sandbox.path(file));
        assert_eq!((shape.count("task@0!"), shape.count("long@0!")), (1, 1));
        lasts += shape.count("last@1");
        shape.has_only(&[
            "task@0!", "long@0!", "outer@1", "outer@1!", "inner@2", "inner@2!", "last@1",
        ]);
    }
    assert_eq!(lasts, 1);
}

#[test]
fn rotation_loses_nothing() {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt.gz --rotate 1MiB", "work=100000").succeeded();
    let shapes: Vec<_> = sandbox
        .files(".fxt.gz")
        .iter()
        .map(|file| Judge::Reader.shape(sandbox.path(file)))
        .collect();
    let finished = |key| shapes.iter().map(|shape| shape.count(key)).sum::<i64>();
    assert!(shapes.len() > 5);
    assert_eq!([finished("outer@0"), finished("inner@1")], [100_000; 2]);
}

#[test]
fn options_that_contradict_each_other_are_refused() {
    let sandbox = Sandbox::default();
    for (options, cause) in [
        ("--rotate 1MB -o -", "must be a regular file"),
        ("--rotate 1MB --buffering-mode circular", "need the streaming mode"),
        ("--trigger crash --buffering-mode streaming", "needs the circular"),
        ("--keep 3", "needs --rotate or --trigger"),
        ("--trigger span:slow", "span:NAME:250ms"),
        ("--duration 5", "with its unit"),
        ("--data-source process={", "not JSON"),
    ] {
        assert!(!sandbox.record(options, "").said(cause).status.success());
    }
    assert!(sandbox.files(".fxt").is_empty());
}
