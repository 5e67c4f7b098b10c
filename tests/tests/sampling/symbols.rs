//! Where names come from, and where they must not.

use crate::support::{Lab, interrupt, request_work, with_workload};
use fxtrace_tests::Sandbox;

const WORKLOAD: &str = include_str!("../../fixtures/sampling/workload.c");
const ORIGINAL: [&str; 3] = ["_start", "main", "original_work"];

#[test]
fn inlined_frames_have_their_files_lines_and_build_id() {
    let sandbox = with_workload("-Wl,--build-id=0x0123456789abcdef");
    let (profile, _) = sandbox.record("--sample -- ./workload inlined 100");
    profile.assert_stacks(&["main", "holds_inlined", "inlined_inner", "spin"]);
    let stack = &profile.through(&["spin"])[0].stack;
    for function in ["holds_inlined", "inlined_inner"] {
        let frame = stack.iter().find(|frame| frame.function == function).unwrap();
        let line = WORKLOAD.lines().nth(frame.line as usize - 1).unwrap();
        assert!(frame.file.ends_with("/workload.c") && line.contains(&format!("void {function}(")));
        assert_eq!(frame.module.build_id, 0x0123456789abcdef_u64.to_be_bytes());
        assert!(frame.module.path.ends_with("/workload"));
    }
}

#[test]
#[ignore = "needs perf and g++"]
fn cpp_names_are_demangled() {
    for flags in ["", "-g0"] {
        let sandbox = Sandbox::default();
        sandbox.compile(&format!("mangled.cc -o mangled {flags}"));
        let (profile, _) = sandbox.record("--sample -- ./mangled");
        profile.assert_stacks(&["main", "geometry::Mesh<long>::refine(long)"]);
    }
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let sandbox = with_workload("");
    for name in ["first", "other"] {
        sandbox.compile(&format!("plugin.c -shared -fPIC -DNAME={name}_plugin -o {name}.so"));
    }
    let (profile, outcome) =
        sandbox.record("--sample -- ./workload libraries 100 ./first.so ./other.so");
    let addresses: Vec<_> = outcome.stdout.lines().collect();
    assert_eq!(addresses[0], addresses[1]);
    let times = ["first_plugin", "other_plugin"].map(|function| {
        profile.assert_stacks(&["_start", "runs_library", "plugin_entry", function]);
        profile.through(&[function]).into_iter().map(|sample| sample.time_ns)
    });
    let [first, other] = times;
    assert!(first.max() < other.min());
}

#[test]
#[ignore = "needs perf, gcc and binutils"]
fn separate_debug_files_are_found_and_checked() {
    let split = "objcopy --only-keep-debug workload w.debug; strip workload";
    let link = "objcopy --add-gnu-debuglink=w.debug workload";
    for (build_id, placement, is_named) in [
        (
            "0xabcdef0123",
            "mkdir -p debug/.build-id/ab; mv w.debug debug/.build-id/ab/cdef0123.debug".to_owned(),
            true,
        ),
        ("sha1", link.to_owned(), true),
        ("none", format!("{link}; mkdir .debug; mv w.debug .debug"), true),
        ("sha1", format!("{link}; mv other w.debug"), false),
        ("none", format!("{link}; mv other w.debug"), false),
    ] {
        let sandbox = with_workload(&format!("-Wl,--build-id={build_id}"));
        sandbox.compile(&format!(
            "workload.c -DNAME=replacement_work -o other -Wl,--build-id={build_id}"
        ));
        sandbox.run(&mut sandbox.shell(&format!("mkdir debug; {split}; {placement}"))).succeeded();
        let (profile, outcome) =
            sandbox.record("--sample --debug-dir debug -- ./workload named 100");
        let is_listed =
            outcome.stderr.lines().any(|it| it.contains("No symbols") && it.contains("/workload"));
        assert_eq!(is_listed, !is_named, "{outcome:#?}");
        if is_named {
            profile.assert_stacks(&ORIGINAL);
        } else {
            let frames = profile.samples.iter().flat_map(|sample| sample.stack.iter());
            let mut own =
                frames.filter(|frame| frame.module.path.ends_with("/workload")).peekable();
            assert!(
                own.peek().is_some() && own.all(|frame| frame.function.starts_with("workload+0x"))
            );
        }
    }
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let (profile, outcome) =
        with_workload("").record("--sample -- ./workload jit 100 'JS:*hot loop'");
    std::fs::remove_file(outcome.stdout.lines().next().unwrap()).unwrap();
    profile.assert_stacks(&["_start", "runs_generated", "JS:*hot loop", "burn"]);
}

#[test]
#[ignore = "needs root"]
fn a_container_has_its_own_binaries_debug_files_and_perf_map() {
    let sandbox = with_workload("");
    let inside = "mount -t tmpfs tmpfs /tmp; cp workload /tmp; cd /tmp; \
                  objcopy --only-keep-debug workload w.debug; strip workload; \
                  objcopy --add-gnu-debuglink=w.debug workload; \
                  echo ready; read line; exec ./workload jit 100 contained";
    let mut container = sandbox.start(
        sandbox.command("unshare").args(["--mount", "--pid", "--fork", "sh", "-ec", inside]),
    );
    let recording = sandbox.attach_to(&container, "--sample -o out.fxt");
    request_work(&mut container);
    interrupt(recording);
    sandbox.profile("out.fxt").assert_stacks(&["_start", "runs_generated", "contained", "burn"]);
}

#[test]
#[ignore = "needs root"]
fn a_binary_that_was_replaced_before_the_attach_keeps_its_names() {
    let sandbox = with_workload("");
    sandbox.compile("workload.c -DNAME=replacement_work -o other");
    let mut program = sandbox.start(&mut sandbox.shell_as_nobody("exec ./workload requests 100"));
    let script = format!(
        "mv other workload; exec \"$TRACE\" record --sample -o out.fxt --pid {}",
        program.child.id()
    );
    let recording = sandbox.attach(&mut sandbox.shell_as_nobody(&script));
    request_work(&mut program);
    interrupt(recording);
    sandbox.profile("out.fxt").assert_stacks(&ORIGINAL);
}

#[test]
#[ignore = "needs perf"]
fn a_binary_that_is_replaced_between_runs_never_has_the_others_names() {
    for (build_id, replace) in [("sha1", "cp"), ("sha1", "mv"), ("none", "cp"), ("none", "mv")] {
        let flags = format!("-Wl,--build-id={build_id}");
        let sandbox = with_workload(&flags);
        sandbox.compile(&format!("workload.c -DNAME=replacement_work -o other {flags}"));
        let run = "./workload named 400 & echo $!; wait";
        let (profile, outcome) = sandbox.record(&format!(
            "--sample -- sh -c '{run}; {replace} other workload; {run}; rm workload'"
        ));
        for (pid, function) in outcome.stdout.lines().zip(["original_work", "replacement_work"]) {
            profile.assert_stacks(&["_start", "main", function]);
            assert!(
                profile.through(&[function]).iter().all(|sample| sample.pid.to_string() == pid)
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn kernel_frames_sit_on_the_system_call() {
    let (profile, _) = with_workload("").record("--sample -- ./workload zeros 100");
    profile.assert_stacks(&["_start", "main", "reads_zeros", "vfs_read"]);
}
