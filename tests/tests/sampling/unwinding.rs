//! Stacks that are hard to walk.

use crate::support::{Lab, cut, with_workload};

const FRAME_POINTERS: &str = "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer";

#[test]
#[ignore = "needs perf, gcc and lld"]
fn every_layout_unwinds_and_has_names() {
    for flags in
        ["-pie -fPIE", "-no-pie", "-static", "-static-pie", "-fuse-ld=lld", "-fuse-ld=lld -no-pie"]
    {
        let (profile, _) = with_workload(flags).record("--sample -- ./workload named 100");
        profile.assert_stacks(&["_start", "main", "original_work"]);
    }
}

#[test]
fn a_signal_handler_sits_on_what_it_interrupted() {
    for flags in ["", "-static"] {
        let (profile, _) = with_workload(flags).record("--sample -- ./workload signal 100");
        profile.assert_stacks(&["_start", "main", "interrupted", "handler", "burn"]);
    }
}

#[test]
fn code_that_keeps_its_frame_in_another_register_unwinds() {
    let (profile, _) =
        with_workload("-Wl,-z,lazy").record("--sample -- env LD_BIND_NOT=1 ./workload lazy 200");
    let whole = profile.through(&["_start", "main", "binds_lazily"]);
    let in_linker =
        whole.iter().filter(|it| it.stack.iter().any(|it| it.module.path.contains("/ld-")));
    assert!(in_linker.count() > 50 && whole.len() * 100 >= profile.samples.len() * 95, "{profile}");
}

#[test]
fn the_vdso_unwinds_and_has_names() {
    let (profile, _) = with_workload("").record("--sample -- ./workload clock 200");
    profile.assert_stacks(&["_start", "main", "reads_clock"]);
    let frames = profile.samples.iter().flat_map(|sample| sample.stack.iter());
    let in_vdso: Vec<_> = frames.filter(|frame| frame.module.path == "[vdso]").collect();
    assert!(in_vdso.len() > 20, "{profile}");
    assert!(in_vdso.iter().any(|frame| frame.function.contains("clock_gettime")), "{profile}");
}

#[test]
#[ignore = "needs perf"]
fn frame_pointers_alone_give_whole_stacks_only_where_code_has_them() {
    let line = "--sample --unwind fp -- ./workload deep 100 20";
    let (profile, _) = with_workload(FRAME_POINTERS).record(line);
    profile.assert_stacks(&[&["main"][..], &["descend"; 20], &["burn"]].concat());

    let (profile, outcome) = with_workload("").record(line);
    let samples = profile.through(&["burn"]);
    assert!(samples.len() > 20 && samples.into_iter().all(|it| cut(it).is_some()), "{profile}");
    outcome.said("cut: code without frame pointers");
}

#[test]
#[ignore = "needs perf"]
fn the_kernels_chain_takes_over_where_the_copy_ends() {
    let (profile, _) = with_workload(FRAME_POINTERS).record("--sample -- ./workload wide 100 90");
    profile.assert_stacks(&[&["main"][..], &["descend_wide"; 90], &["burn"]].concat());
    assert!(profile.through(&["descend_wide"; 91]).is_empty());
}

#[test]
#[ignore = "needs perf"]
fn a_cut_stack_keeps_its_frames_under_a_root_that_says_why() {
    for (flags, arguments, frame, kept, root) in [
        ("", "wide 100 90", "descend_wide", 25, "[stack cut: deeper than the stack copy]"),
        ("", "deep 100 1500", "descend", 990, "[stack cut: deeper than 1,000 frames]"),
        (
            FRAME_POINTERS,
            "wide 100 300",
            "descend_wide",
            100,
            "[stack cut: deeper than the kernel's frame-pointer chain]",
        ),
    ] {
        let (profile, _) =
            with_workload(flags).record(&format!("--sample -- ./workload {arguments}"));
        let expected = [&[root][..], &vec![frame; kept], &["burn"]].concat();
        let (all, as_expected) =
            (profile.through(&["burn"]).len(), profile.through(&expected).len());
        assert!(all > 20 && as_expected * 10 >= all * 9, "{profile}");
    }
}

#[test]
fn a_larger_copy_reaches_further() {
    let (profile, _) =
        with_workload("").record("--sample --stack-copy 63KiB -- ./workload wide 100 50");
    profile.assert_stacks(&["_start", "main", "descend_wide", "burn"]);
}

#[test]
fn raw_stack_bytes_stay_out_of_the_file() {
    let sandbox = with_workload("");
    let (profile, _) = sandbox.record("--sample -- ./workload secret 100");
    profile.assert_stacks(&["keeps_secret", "burn"]);
    let file = std::fs::read(sandbox.path("out.fxt")).unwrap();
    assert!(!file.windows(7).any(|bytes| bytes == b"hunter2"));
}
