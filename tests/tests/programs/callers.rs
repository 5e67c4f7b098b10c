//! Where no table gives a frame's caller, the caller is right or the stack is marked as cut.

use crate::lab::{built, callers};
use crate::support::{Lab, cut};

#[test]
#[ignore = "needs perf and gcc"]
fn code_without_tables_has_its_own_callers_and_no_old_ones() {
    for flags in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let tables = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
        let sandbox = built(&format!("gcc -O2 {tables} {flags} sorts.c -o program"));
        let (profile, _) = sandbox.record("--sample -- ./program");
        profile.assert_stacks(&["main", "leaf"]);
        assert!(profile.through(&["earlier", "leaf"]).len() < 5, "{profile}");
        assert_eq!(callers(&profile, "sorter"), ["main"], "{profile}");
    }
}

#[test]
#[ignore = "needs perf and musl-tools"]
fn musl_has_no_tables_and_gets_no_invented_callers() {
    let sandbox = built("musl-gcc -O2 -g -static sorts.c -o program");
    let (profile, _) = sandbox.record("--sample=4999 -- ./program");
    assert_eq!(callers(&profile, "trinkle"), ["qsort_r"], "{profile}");
    assert_eq!(callers(&profile, "qsort_r"), ["sorter"], "{profile}");
    for sample in profile.through(&["trinkle"]) {
        assert!(cut(sample).is_some() || sample.stack.iter().any(|it| it.function == "main"));
    }

    // Without symbols, not even a function's start is known.
    let (profile, _) =
        built("musl-gcc -O2 -s -static sorts.c -o program").record("--sample -- ./program");
    let deep = profile.samples.iter().filter(|it| cut(it).is_none() && it.stack.len() == 2);
    assert!(deep.count() < 5, "{profile}");
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs perf, gcc and a kernel that runs 32-bit programs"]
fn thirty_two_bit_code_has_names_and_its_callers_or_a_true_message() {
    let build = "gcc -m32 -O2 -g -static -nostdlib -fno-pic thirty-two.c -o program";
    let (profile, _) = built(&format!("{build} -O0")).record("--sample -- ./program");
    profile.assert_stacks(&["_start", "outer", "inner"]);

    let (profile, outcome) = built(build).record("--sample -- ./program");
    let samples = profile.through(&["inner"]);
    assert!(samples.len() > 20 && samples.into_iter().all(|it| cut(it).is_some()), "{profile}");
    outcome.said("cut: 32-bit code without frame pointers").said("-fno-omit-frame-pointer");
}
