//! Programs that know nothing of fxtrace.

use crate::support::{Heap, MIB, Obedient, assert_within_a_tenth, record, run, shell, with_known};
use fxtrace_tests::Sandbox;

const FAMILY: [&str; 7] =
    ["malloc", "calloc", "reallocarray", "posix_memalign", "aligned_alloc", "memalign", "valloc"];
const OPERATORS: [&str; 4] = ["new", "array", "nothrow", "aligned"];

/// At these intervals every block of 1 MiB is sampled, and stands for itself.
#[track_caller]
fn assert_two_blocks_each(heap: &Heap, functions: &[&str]) {
    for function in functions {
        assert_eq!(heap.bytes(&format!("by_{function}")), [2 * MIB, MIB], "{function}: {heap:#?}");
    }
}

#[test]
fn known_totals_are_right_within_a_tenth() {
    let (heap, _) = record(&with_known(), "--heap=4KiB -- ./known totals");
    for function in ["tiny", "mixed", "huge", "resized", "for_another_thread"] {
        let [allocated, live] = heap.bytes(function);
        assert_within_a_tenth(function, allocated, 32 * MIB);
        assert_within_a_tenth(function, live, 16 * MIB);
    }
    assert_within_a_tenth("blocks", heap.site("tiny", "allocated_blocks"), 2 * MIB);
    assert_eq!(heap.first_by("allocated_blocks"), "tiny");
}

#[test]
fn the_whole_malloc_family_is_seen_from_before_main() {
    let (heap, outcome) = record(&with_known(), "--heap=4KiB -- ./known family");
    assert_two_blocks_each(&heap, &FAMILY);
    assert_eq!((heap.bytes("before_main"), &*outcome.stdout), ([MIB, MIB], "finished\n"));
}

#[test]
fn forks_execs_and_thread_exits_keep_their_own_blocks() {
    let sandbox = with_known();
    for options in ["", "--sample"] {
        let (heap, _) = record(&sandbox, &format!("--heap=4KiB {options} -- ./known lifetimes"));
        assert_eq!(heap.bytes("in_parent"), [MIB, MIB], "{heap:#?}");
        assert_eq!(heap.bytes("in_child"), [4 * MIB, 4 * MIB], "{heap:#?}");
        assert_eq!(heap.bytes("in_thread"), [4 * MIB, 0], "{heap:#?}");
        assert_eq!(heap.bytes("at_thread_exit"), [4 * MIB, 4 * MIB], "{heap:#?}");
        assert_two_blocks_each(&heap, &FAMILY);
        // A child that calls `exec` at once may show as one process.
        assert!((5..=6).contains(&heap.rows("processes").len()), "{heap:#?}");
    }
}

#[test]
fn a_program_that_filters_its_system_calls_survives() {
    let (heap, outcome) = record(&with_known(), "--heap=4KiB -- ./known sandbox");
    let allocated = heap.rows("processes")[0]["allocated_bytes"].as_u64().unwrap();
    assert!((2 * MIB..3 * MIB).contains(&allocated) && outcome.stdout == "finished\n", "{heap:#?}");
}

#[test]
fn a_running_program_without_the_wrapper_is_named_with_the_cure() {
    let sandbox = with_known();
    let program = Obedient::start(&sandbox, sandbox.command(sandbox.path("known")).arg("obey"));
    let (_, outcome) =
        record(&sandbox, &format!("--heap -d 10ms --pid {}", program.running.child.id()));
    outcome.said("/known").said("it was already running; launch it with trace record --heap");
    run(&sandbox, r#""$TRACE" report out.fxt"#).said("it was already running");
}

#[test]
fn a_descendant_without_the_library_is_named() {
    let sandbox = with_known();
    let script = r#"exec "$TRACE" record --heap -o out.fxt -- env -u LD_PRELOAD ./known obey"#;
    let program = Obedient::start(&sandbox, &mut shell(&sandbox, script));
    let cause = "started without the recording's LD_PRELOAD";
    let has_note = || {
        std::fs::read(sandbox.path("out.fxt"))
            .is_ok_and(|it| String::from_utf8_lossy(&it).contains(cause))
    };
    fxtrace_tests::wait_for("the note", || has_note().then_some(()));
    program.running.finish().succeeded().said(cause);
}

#[test]
#[ignore = "needs root, a static glibc and musl"]
fn static_setuid_and_foreign_programs_are_named_and_run_unharmed() {
    let sandbox = with_known();
    run(
        &sandbox,
        "echo 'int main() {}' >empty.c; gcc -static empty.c -o static; musl-gcc empty.c -o musl
        cp known setuid; chown 65534 setuid; chmod u+s setuid",
    );
    for (program, cause) in
        [("static", "statically linked"), ("setuid", "it is setuid"), ("musl", "another C library")]
    {
        let (_, outcome) = record(&sandbox, &format!("--heap -- ./{program}"));
        assert!(!outcome.said(cause).stderr.contains("ld.so"));
    }
    let (_, outcome) = record(&sandbox, "--heap -- sh -c './musl && echo it ran'");
    assert_eq!(outcome.stdout, "it ran\n");
}

#[test]
#[ignore = "needs g++ and jemalloc"]
fn new_and_malloc_count_once_with_and_without_a_preloaded_jemalloc() {
    let sandbox = with_known();
    run(&sandbox, r#"g++ -O2 -g "$FIXTURES"/operators.cc -o operators"#);
    for allocator in ["", "libjemalloc.so.2"] {
        let script = format!(
            r#"LD_PRELOAD={allocator} "$TRACE" record --heap=4KiB -o out.fxt -- sh -c './operators; ./known family; cat /proc/self/maps'"#
        );
        run(&sandbox, &script).said("caught").said(allocator);
        let heap = Heap::of(&sandbox, "out.fxt");
        assert_two_blocks_each(&heap, &OPERATORS);
        assert_two_blocks_each(&heap, &FAMILY);
    }
}

#[test]
#[ignore = "needs g++ and its sanitizers"]
fn programs_with_allocators_of_their_own_run_unharmed() {
    let sandbox = Sandbox::default();
    run(
        &sandbox,
        r#"g++ -O2 -shared -fPIC -static-libstdc++ "$FIXTURES"/operators.cc -o plugin.so
        gcc -fno-builtin -rdynamic "$FIXTURES"/host.c "$FIXTURES"/own-malloc.c -o host -ldl
        gcc -O2 -g -pthread -no-pie -fsanitize=address "$FIXTURES"/known.c -o sanitized"#,
    );
    record(&sandbox, "--heap=4KiB -- ./host").1.said("caught").said("it defines malloc itself");
    let script = r#"ASAN_OPTIONS=detect_leaks=0 "$TRACE" record --heap=1KiB -o out.fxt -- sh -c ./sanitized"#;
    run(&sandbox, script).said("finished");
}

#[test]
#[ignore = "needs g++"]
fn a_plugin_that_is_loaded_just_before_the_exit_is_named() {
    let sandbox = Sandbox::default();
    run(
        &sandbox,
        r#"g++ -O2 -g -shared -fPIC "$FIXTURES"/operators.cc -o plugin.so; gcc "$FIXTURES"/host.c -o host -ldl"#,
    );
    let (heap, outcome) = record(&sandbox, "--heap=4KiB -- ./host");
    assert_two_blocks_each(&heap, &OPERATORS);
    outcome.said("caught");
}
