//! Rust programs with `fxtrace::Heap`.

use crate::support::{Heap, MIB, Obedient, assert_within_a_tenth, run};
use fxtrace_tests::{Running, Sandbox, program};

fn start_fixture(sandbox: &Sandbox) -> Obedient {
    Obedient::start(sandbox, &mut sandbox.command(program("heap-fixture")))
}

fn attach(sandbox: &Sandbox, fixture: &Obedient, options: &str) -> Running {
    let recorder = sandbox.spawn(
        &mut sandbox.trace(&format!("record {options} --pid {}", fixture.running.child.id())),
    );
    recorder.wait_for_text("recording to");
    recorder
}

fn stop(recorder: Running) -> String {
    recorder.signal("INT");
    recorder.finish().succeeded().stderr
}

#[track_caller]
fn assert_one_round(heap: &Heap) {
    let [allocated, live] = heap.bytes("small_blocks");
    assert_within_a_tenth("allocated", allocated, 64 * MIB);
    assert_within_a_tenth("live", live, 32 * MIB);
    assert_eq!(heap.bytes("mapped_blocks"), [8 * MIB, 2 * MIB], "{heap:#?}");
}

#[test]
fn a_launched_program_counts_each_block_once_and_inside_its_spans() {
    let sandbox = Sandbox::default();
    let fixture = program("heap-fixture");
    run(
        &sandbox,
        &format!(
            r#"echo | "$TRACE" record --heap=8KiB --provider-buffer-size 256MiB -o out.fxt -- '{}'"#,
            fixture.display()
        ),
    );
    let heap = Heap::of(&sandbox, "out.fxt");
    assert_one_round(&heap);
    let [small, mapped] = heap.rows("spans") else { panic!("{heap:#?}") };
    assert_within_a_tenth("in its span", small["allocated_bytes"].as_u64().unwrap(), 64 * MIB);
    let expected = serde_json::json!({"name": "mapped", "count": 4, "allocated_bytes": 8 * MIB, "live_bytes": 2 * MIB});
    assert_eq!(*mapped, expected);
    // These blocks are freed inside the spans around the chosen ones, or never.
    assert_eq!(
        Heap::of(&sandbox, "out.fxt --where depth=2").bytes("mapped_blocks"),
        [4 * MIB, 2 * MIB]
    );
}

#[test]
fn recordings_at_two_rates_switch_a_running_program_on_and_off() {
    let sandbox = Sandbox::default();
    let mut fixture = start_fixture(&sandbox);
    fixture.order("");
    let fine = attach(
        &sandbox,
        &fixture,
        "--heap=4KiB --provider-buffer-size 256MiB --when-full wait -o fine.fxt",
    );
    let coarse = attach(&sandbox, &fixture, "--heap=8KiB --when-full wait -o coarse.fxt");
    fixture.order("");
    for recorder in [fine, coarse] {
        assert!(!stop(recorder).contains("lacks"));
    }
    fixture.order("");
    let [fine, coarse] = ["fine.fxt", "coarse.fxt"].map(|file| Heap::of(&sandbox, file));
    for (heap, samples) in [(&fine, 16_000), (&coarse, 8_100)] {
        assert_one_round(heap);
        assert_within_a_tenth("samples", heap.site("small_blocks", "samples"), samples);
    }

    let later = attach(
        &sandbox,
        &fixture,
        "--heap=8KiB --provider-buffer-size 256MiB --when-full wait -o later.fxt",
    );
    fixture.order("");
    stop(later);
    assert_one_round(&Heap::of(&sandbox, "later.fxt"));
}
