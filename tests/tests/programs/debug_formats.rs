//! Each form in which names and unwind rules can come.

use crate::lab::{NESTED, built, callers, from_conda, functions};
use crate::support::{Lab, interrupt, request_work};

/// Builds `./program` from `nested.c` with `script`, and expects the first `depth` of its functions.
#[track_caller]
fn assert_named(script: &str, depth: usize) {
    let (profile, outcome) = built(script).record("--sample -- ./program");
    profile.assert_stacks(&NESTED[..depth]);
    assert_eq!(callers(&profile, "inner"), ["middle"], "{script}");
    assert!(!outcome.stderr.contains("not read"), "{script}: {}", outcome.stderr);
}

const BUILD: &str = "gcc -O2 -g nested.c -o program";
const SEPARATE: &str = "objcopy --only-keep-debug program p.debug; strip program; \
                        objcopy --add-gnu-debuglink=p.debug program";

#[test]
#[ignore = "needs perf, gcc and binutils"]
fn debug_frame_unwinds_from_the_binary_or_its_debug_file() {
    assert_named(&format!("{BUILD} -fno-asynchronous-unwind-tables"), 5);
    assert_named(&format!("{BUILD} -fno-asynchronous-unwind-tables; {SEPARATE}"), 5);
}

#[test]
#[ignore = "needs perf, gcc and binutils"]
fn compressed_sections_are_read() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        assert_named(&format!("{BUILD}; objcopy --compress-debug-sections={method} program"), 5);
    }
}

#[test]
#[ignore = "needs perf, gcc and dwz"]
fn what_dwz_moved_is_found() {
    for options in ["-m $PWD/common", "-m common -r", "-5 -m $PWD/common"] {
        assert_named(&format!("{BUILD}; cp program other; dwz {options} program other"), 5);
    }
    assert_named(&format!("{BUILD}; cp program other; dwz -m common program other; {SEPARATE}"), 5);
}

#[test]
#[ignore = "needs perf, gcc, binutils and xz"]
fn mini_debug_info_names_a_stripped_binary() {
    let script = "objcopy --only-keep-debug program mini; strip program; \
                  objcopy -S -K main -K outer -K middle -K inner mini; xz mini; \
                  objcopy --add-section .gnu_debugdata=mini.xz program";
    assert_named(&format!("{BUILD}; {script}"), 4);
}

#[test]
#[ignore = "needs perf, gcc, clang and binutils"]
fn split_dwarf_is_read_from_units_and_packages() {
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-5"] {
        assert_named(
            &format!("{compiler} -O2 -gsplit-dwarf -c nested.c; gcc nested.o -o program"),
            5,
        );
    }
    assert_named(&format!("{BUILD} -gdwarf-4 -gsplit-dwarf; dwp -e program; rm *.dwo"), 5);
}

#[test]
#[ignore = "needs perf"]
fn rusts_split_debug_information_is_read() {
    for (kind, then) in [("unpacked", "true"), ("packed", "rm -f *.dwo")] {
        let flags = format!("-O --edition 2024 -C debuginfo=limited -C split-debuginfo={kind}");
        let sandbox = built(&format!("rustc {flags} inlined.rs; {then}"));
        let (profile, outcome) = sandbox.record("--sample -- ./inlined");
        profile.assert_stacks(&["inlined::main", "inlined::Second::poll"]);
        assert!(!outcome.stderr.contains("not read"), "{}", outcome.stderr);
    }
}

#[test]
#[ignore = "needs perf, gcc, binutils and dwz"]
fn what_cannot_be_read_is_named_and_the_symbols_still_serve() {
    let damage =
        "echo nonsense and more nonsense > junk; objcopy --update-section .debug_info=junk program";
    for (script, reason) in [
        (
            format!("{BUILD}; cp program other; dwz -m $PWD/common program other; rm common"),
            "dwz file",
        ),
        (format!("{BUILD} -gsplit-dwarf; rm *.dwo"), "split DWARF"),
        (format!("{BUILD}; {damage}"), "damaged DWARF"),
        (format!("{BUILD}; {SEPARATE}; truncate -s 999 p.debug"), "p.debug is damaged"),
    ] {
        let (profile, outcome) = built(&script).record("--sample -- ./program");
        let line = outcome.stderr.lines().find(|line| line.contains("found but not read"));
        assert!(
            line.is_some_and(|it| it.contains("/program") && it.contains(reason)),
            "{outcome:#?}"
        );
        assert!(functions(&profile, "mix").iter().all(|name| *name != "mix"));
        if !script.contains("strip") {
            profile.assert_stacks(&NESTED[..4]);
        }
    }
}

fn assert_go_is_named(go: &str, options: &[&str]) {
    for options in options {
        let sandbox = built(&format!("unset GOROOT; {go} build {options} -o program work.go"));
        let (profile, _) = sandbox.record("--sample -- ./program");
        profile.assert_stacks(&[
            "runtime.main",
            "main.main",
            "main.compute",
            "main.leaf",
            "main.step",
        ]);
        profile.assert_stacks(&["runtime.main", "main.main", "main.hash"]);
        assert_eq!(callers(&profile, "main.leaf"), ["main.compute"], "{options}");
        let leaf =
            profile.through(&["main.step"])[0].stack.iter().find(|it| it.function == "main.step");
        assert!(leaf.is_some_and(|it| it.file.ends_with("work.go") && it.line == 10), "{leaf:?}");
    }
}

#[test]
#[ignore = "needs perf and Go"]
fn stripped_go_has_names_lines_and_inlined_calls() {
    assert_go_is_named("go", &["-ldflags='-s -w'", "-buildmode=pie -ldflags='-s -w'"]);
}

#[test]
#[ignore = "needs perf and micromamba"]
fn so_has_a_recent_go() {
    assert_go_is_named(&format!("{}/go", from_conda("go-nocgo=1.26")), &["-ldflags='-s -w'"]);
}

#[test]
#[ignore = "needs perf and gcc"]
fn code_that_was_moved_to_anonymous_memory_keeps_its_names() {
    let sandbox = built("gcc -O2 -g remapped.c -o program");
    sandbox.record("--sample -- ./program").0.assert_stacks(&["_start", "main", "hot_remapped"]);

    let mut program = sandbox.start(&mut sandbox.command("./program"));
    let recording = sandbox.attach_to(&program, "--sample -o out.fxt");
    request_work(&mut program);
    interrupt(recording);
    sandbox.profile("out.fxt").assert_stacks(&["_start", "main", "hot_remapped"]);
}
