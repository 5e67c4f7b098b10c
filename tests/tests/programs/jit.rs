//! The names of generated code.

use crate::lab::{built, from_conda, functions, remove_perf_maps};
use crate::support::{Lab, Profile};
use fxtrace_tests::Outcome;

fn record_jit(mode: &str) -> (Profile, Outcome) {
    let sandbox = built("gcc -O2 -g jit.c -o program");
    let (profile, outcome) = sandbox.record(&format!("--sample -- ./program {mode}"));
    let _ = std::fs::remove_file(outcome.stdout.lines().next().unwrap());
    (profile, outcome)
}

#[test]
#[ignore = "needs perf and gcc"]
fn a_reused_address_has_the_name_of_its_time() {
    for mode in ["reused", "dump"] {
        let (profile, _) = record_jit(mode);
        // A perf map's times are those of its file, which lag by up to a tick of the kernel's clock.
        let early = profile.through(&["jit_second", "first_work"]).len();
        let right = profile.through(&["main", "run", "jit_first", "first_work"]).len();
        assert!(right > 40 && early <= if mode == "dump" { 0 } else { 12 }, "{profile}");
        profile.assert_stacks(&["main", "run", "jit_second", "second_work"]);
    }
}

#[test]
#[ignore = "needs perf and gcc"]
fn a_map_that_is_written_at_exit_or_by_the_parent_names_the_whole_run() {
    for mode in ["late", "forked"] {
        record_jit(mode).0.assert_stacks(&["main", "run", "jit_first", "first_work"]);
    }
}

#[test]
#[ignore = "needs perf and gcc"]
fn samples_whose_names_never_come_are_kept() {
    let (profile, outcome) = record_jit("never");
    profile.assert_stacks(&["main", "run", "[jit]", "first_work"]);
    outcome.said("JIT code without a perf map or jitdump");
}

#[test]
#[ignore = "needs perf and node"]
fn node_is_named_by_its_jitdump_and_otherwise_gets_advice() {
    let sandbox = built("true");
    let (profile, outcome) = sandbox.record("--sample -- node --perf-prof work.js");
    assert!(!functions(&profile, "fibonacci").is_empty(), "{profile}");
    assert!(!outcome.stderr.contains("--perf-basic-prof"), "{}", outcome.stderr);
    sandbox.record("--sample -- node work.js").1.said("--perf-basic-prof");
}

#[test]
#[ignore = "needs perf and a JDK"]
fn the_jvm_gets_advice() {
    let (_, outcome) = built("javac Work.java").record("--sample -- java Work");
    outcome.said("-XX:+DumpPerfMapAtExit").said("-XX:+PreserveFramePointer");
}

#[test]
#[ignore = "needs perf and micromamba"]
fn python_gets_advice_only_without_its_flag() {
    let (sandbox, python) = (built("true"), from_conda("python=3.12") + "/python3");
    sandbox.record(&format!("--sample -- {python} work.py")).1.said("-X perf");
    let (profile, outcome) = sandbox.record(&format!("--sample -- {python} -X perf work.py"));
    remove_perf_maps(&profile);
    assert!(!outcome.stderr.contains("-X perf"), "{}", outcome.stderr);
}
