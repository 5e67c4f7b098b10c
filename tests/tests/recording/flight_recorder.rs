//! How much a buffer holds, and what is said of that.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers, patient};
use fxtrace_manager::{BufferingMode, Compression, Config};
use fxtrace_tests::Sandbox;
use std::fs::File;

#[test]
fn a_circular_buffer_holds_five_to_ten_times_its_size() {
    const SIZE: u64 = 1 << 20;
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let config = Config { mode: BufferingMode::Circular, buffer_bytes: SIZE, ..Config::default() };
    let recording = client.record(patient(config)).wait().unwrap();
    service.run("instant=old async=old-task async=task open=long");
    // In steps, so that the manager is never behind, however slow the machine is.
    for _ in 0..10 {
        service.run("work=25000");
        recording.flush().wait().unwrap();
    }
    let file = File::create(sandbox.path("t.fxt")).unwrap();
    let saved = recording.snapshot(file, Compression::None, Vec::new()).wait().unwrap();
    assert!((5 * SIZE..11 * SIZE).contains(&saved.output_bytes), "{saved:?}");

    let summary = recording.status().wait().unwrap();
    let (buffer, total) = (summary.buffer.unwrap(), summary.total());
    assert!(buffer.is_full && buffer.used_bytes <= SIZE, "{buffer:?}");
    assert!(buffer.covered_ms < summary.duration_ms, "{summary:?}");
    let shape = Judge::Reader.shape(sandbox.path("t.fxt"));
    let kept = ["old@0", "old-task@0!", "task@0!", "long@0!"].map(|key| shape.count(key));
    assert_eq!(kept, [0, 1, 1, 1], "{shape:?}");
    // Those three began before the window, and so may one `outer` and its `inner`.
    let earlier = shape.events() as u64 - (total.events - total.overwritten);
    assert!((3..=5).contains(&earlier), "{shape:?} {total:?}");
    sandbox.run_trace("list").succeeded().said("the buffer covers the last ");
}

#[test]
fn the_summary_says_which_part_of_the_recording_a_buffer_covers() {
    for (mode, steps, expected) in [
        ("circular", "work=10", "the buffer covers all "),
        ("circular", "work=20000", "the buffer covers the last "),
        ("oneshot", "work=20000", "the buffer covers the first "),
    ] {
        let options = format!("-o t.fxt --buffering-mode {mode} --buffer-size 64KiB");
        Sandbox::default().record(&options, steps).succeeded().said(expected);
    }
    let sandbox = Sandbox::default();
    assert!(!sandbox.record("-o t.fxt", "work=10").succeeded().stderr.contains("covers"));
}
