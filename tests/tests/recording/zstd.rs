//! `.zst` files, written and read by each command.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers};
use fxtrace_format::compression::Compression;
use fxtrace_tests::Sandbox;
use std::fs;

/// How many `outer` spans the file has, which must be zstd.
fn outer_spans(sandbox: &Sandbox, name: &str) -> i64 {
    assert_eq!(Compression::of_contents(&fs::read(sandbox.path(name)).unwrap()), Compression::Zstd);
    Judge::Reader.shape(sandbox.path(name)).count("outer@0")
}

#[test]
fn every_mode_writes_it() {
    for options in ["", "--rotate 1MiB", "--buffering-mode circular", "--buffering-mode oneshot"] {
        let sandbox = Sandbox::default();
        sandbox.record(&format!("-o t.fxt.zst {options}"), "work=50000").succeeded();
        let files = sandbox.files(".fxt.zst");
        assert_eq!(
            files[0],
            if options.contains("rotate") { "t-0001.fxt.zst" } else { "t.fxt.zst" }
        );
        assert_eq!(files.iter().map(|name| outer_spans(&sandbox, name)).sum::<i64>(), 50_000);
        let summary = sandbox.summary();
        assert!(summary.written_bytes < summary.total().bytes / 3, "{summary:?}");
    }
}

#[test]
fn a_background_recording_is_saved_as_it() {
    for mode in ["circular", "streaming"] {
        let sandbox = Sandbox::default();
        let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
        await_providers(&sandbox.client(), 1);
        sandbox
            .run_trace(&format!("start flight --buffering-mode {mode} -o t.fxt.zst"))
            .succeeded();
        service.run("work=100");
        sandbox.run_trace("snapshot flight -o now.ZST").succeeded();
        if mode == "streaming" {
            sandbox.run_trace("snapshot flight -o now.gz").exited_with(1).said("same compression");
        }
        service.run("work=100");
        sandbox.run_trace("stop flight -o last.zst").succeeded();
        assert_eq!(["now.ZST", "last.zst"].map(|name| outer_spans(&sandbox, name)), [100, 200]);
    }
}

#[test]
fn commands_read_it_as_they_read_the_plain_file_and_write_it() {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt.zst", "work=50000").succeeded();
    for line in [
        "cut t.fxt.zst --from 0s -o cut.zst",
        "merge cut.zst -o merged.zst",
        "merge cut.zst -o plain",
    ] {
        sandbox.run_trace(line).succeeded();
    }
    assert_eq!(outer_spans(&sandbox, "merged.zst"), 50_000);
    let printed = |line: &str| sandbox.run_trace(line).succeeded().stdout;
    for command in ["report --span outer", "convert --to folded --spans -o -"] {
        assert_eq!(printed(&format!("{command} merged.zst")), printed(&format!("{command} plain")));
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_recovered() {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt", "work=50000").succeeded();
    sandbox.run_trace("cut t.fxt --from 0s -o whole.zst").succeeded();
    let whole = fs::read(sandbox.path("whole.zst")).unwrap();
    let recovered = [whole.len() / 3, whole.len() * 2 / 3, whole.len() - 1].map(|length| {
        fs::write(sandbox.path("cut.zst"), &whole[..length]).unwrap();
        sandbox.run_trace("check cut.zst").exited_with(1).said("the zstd stream is cut short");
        sandbox.run_trace("cut cut.zst --from 0s -o recovered.zst").succeeded();
        outer_spans(&sandbox, "recovered.zst")
    });
    assert!(0 < recovered[0] && recovered[0] < recovered[1], "{recovered:?}");
    assert_eq!(recovered[2], 50_000);
}

#[test]
#[ignore = "needs zstd"]
fn the_zstd_program_reads_ours_and_we_read_its() {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt.zst", "work=50000").succeeded();
    let script = "zstd -dq t.fxt.zst && split -n 3 t.fxt part && cat parta[ab] | zstd -q --long >theirs && pzstd -qc partac >>theirs";
    sandbox.run(sandbox.command("sh").args(["-c", script])).succeeded();
    assert_eq!(outer_spans(&sandbox, "theirs"), 50_000);
    sandbox.run_trace("check theirs").succeeded();
}
