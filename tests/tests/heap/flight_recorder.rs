//! The live heap in snapshots and rotated files, and when records are lost.

use crate::support::{Heap, MIB, Obedient, run, shell, with_known};
use fxtrace_tests::{Running, Sandbox};

fn launch(sandbox: &Sandbox, options: &str) -> Obedient {
    let script = format!(r#"exec "$TRACE" record --heap=4KiB {options} -- ./known obey"#);
    Obedient::start(sandbox, &mut shell(sandbox, &script))
}

fn snapshot(sandbox: &Sandbox, program: &Obedient, file: &str) -> Heap {
    run(sandbox, &format!(r#""$TRACE" snapshot {} -o {file}"#, program.running.child.id()));
    Heap::of(sandbox, file)
}

fn numbered_files(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox
        .path("")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        names.filter(|name| name.starts_with("out") && name != "out.fxt").collect();
    names.sort();
    names
}

#[test]
fn a_snapshot_holds_blocks_whose_allocations_were_overwritten() {
    let sandbox = with_known();
    let mut program = launch(&sandbox, "--buffering-mode circular --buffer-size 64KiB -o out.fxt");
    for order in ["leak 5", "hold 7", "churn 25000"] {
        program.order(order);
    }
    let first = snapshot(&sandbox, &program, "first.fxt");
    assert_eq!(
        [first.bytes("leak"), first.bytes("hold")],
        [[0, 5 * MIB], [0, 7 * MIB]],
        "{first:#?}"
    );
    assert_eq!(first.site("churn", "live_bytes"), 0);

    program.order("release 7");
    program.order("churn 25000");
    let second = snapshot(&sandbox, &program, "second.fxt");
    assert_eq!([second.bytes("leak"), second.bytes("hold")], [[0, 5 * MIB], [0, 0]], "{second:#?}");

    // The frees fell between the two.
    run(&sandbox, r#""$TRACE" merge first.fxt second.fxt -o both.fxt"#);
    let both = Heap::of(&sandbox, "both.fxt");
    assert_eq!(["leak", "hold", "churn"].map(|it| both.site(it, "live_bytes")), [5 * MIB, 0, 0]);
    program.running.finish().succeeded();
}

#[test]
fn each_rotated_file_holds_the_whole_live_heap_and_they_merge_to_the_whole_recording() {
    let sandbox = with_known();
    let mut program = launch(&sandbox, "--rotate 100KB -o out.fxt");
    for order in ["leak 5", "hold 7", "churn 2000", "release 7", "churn 2000"] {
        program.order(order);
    }
    program.running.finish().succeeded();
    let files = numbered_files(&sandbox);
    assert!(files.len() > 2, "{files:?}");
    for file in &files[1..] {
        assert_eq!(Heap::of(&sandbox, file).site("leak", "live_bytes"), 5 * MIB, "{file}");
    }
    run(&sandbox, &format!(r#""$TRACE" merge {} -o all.fxt"#, files.join(" ")));
    let all = Heap::of(&sandbox, "all.fxt");
    let expected = [[5 * MIB, 5 * MIB], [7 * MIB, 0], [4000 * MIB, 0]];
    assert_eq!(["leak", "hold", "churn"].map(|it| all.bytes(it)), expected);
    assert_eq!(all.rows("processes")[0]["unknown_bytes"], 0);
}

#[test]
fn growing_past_a_size_saves_a_snapshot_and_the_last_moments_survive_a_kill() {
    let sandbox = with_known();
    let mut program = launch(&sandbox, "--trigger memory:48MiB -o out.fxt");
    program.order("leak 64");
    program.running.wait_for_text("memory:48MiB in pid");
    program.order("hold 3");
    // The kernel ends a process that is out of memory in the same way.
    program.send("kill 0");
    program.running.finish().exited_with(128 + 9);

    let [file] = &numbered_files(&sandbox)[..] else { panic!() };
    assert!(Heap::of(&sandbox, file).site("leak", "live_bytes") >= 40 * MIB);
    run(&sandbox, &format!(r#""$TRACE" report {file}"#)).said("Triggered by memory:48MiB");
    let last = Heap::of(&sandbox, "out.fxt");
    assert_eq!(["leak", "hold"].map(|it| last.site(it, "live_bytes")), [64 * MIB, 3 * MIB]);
}

/// Frees 2,000 sampled blocks while the manager is stopped and the program's buffer is full.
fn lose_frees(sandbox: &Sandbox) -> (Running, Obedient) {
    let manager = sandbox.spawn(&mut sandbox.trace("manager"));
    manager.wait_for_text("listening");
    let mut program = launch(sandbox, "--buffering-mode circular --when-full drop -o out.fxt");
    program.order("leak 2");
    program.order("hold 2000");
    assert_eq!(snapshot(sandbox, &program, "held.fxt").site("hold", "live_bytes"), 2000 * MIB);
    manager.signal("STOP");
    program.order("churn 100000");
    program.order("release 2000");
    manager.signal("CONT");
    (manager, program)
}

#[test]
fn frees_that_find_the_buffer_full_are_reported_later() {
    let sandbox = with_known();
    let (_manager, mut program) = lose_frees(&sandbox);
    // A flush would give up on those frees. The start of another recording empties the buffer without one.
    run(
        &sandbox,
        &format!(r#""$TRACE" record -d 1ms -o other.fxt --pid {}"#, program.running.child.id()),
    );
    program.order("leak 1");
    program.running.finish().succeeded().said("dropped");
    let heap = Heap::of(&sandbox, "out.fxt");
    assert_eq!(["leak", "hold", "churn"].map(|it| heap.site(it, "live_bytes")), [3 * MIB, 0, 0]);
    assert_eq!(heap.rows("processes")[0]["unknown_bytes"], 0);
}

#[test]
fn frees_that_are_never_reported_do_not_show_as_a_leak() {
    let sandbox = with_known();
    let (_manager, mut program) = lose_frees(&sandbox);
    program.send("kill 0");
    program.running.finish().said("unknown because frees were lost");
    let heap = Heap::of(&sandbox, "out.fxt");
    assert_eq!(["hold", "churn"].map(|it| heap.site(it, "live_bytes")), [0, 0]);
    run(&sandbox, r#""$TRACE" report out.fxt"#).said("may or may not be live");
}
