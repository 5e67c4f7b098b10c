//! The SDK's size, and the ways in which a program may be built with it.

use crate::cargo::build;
use crate::recorded::Recorded;
use fxtrace_tests::Sandbox;
use std::fs;
use std::path::PathBuf;

/// One of `fixtures/sdk/programs`, stripped.
fn program(sandbox: &Sandbox, name: &str, options: &str, rustc_options: &str) -> PathBuf {
    let line =
        format!("-p sdk-programs --bin {name} {options} -- -C strip=symbols {rustc_options}");
    build(&line, "", &format!("release/{name}"), sandbox.path(name))
}

fn growth(sandbox: &Sandbox, traced: &PathBuf) -> u64 {
    let size = |path: &PathBuf| fs::metadata(path).unwrap().len();
    size(traced).saturating_sub(size(&program(sandbox, "hello", "", "")))
}

fn assert_records_every_macro(sandbox: Sandbox, program: PathBuf) {
    let command = sandbox.command(program);
    let trace = Recorded::command(sandbox, &command, "");
    let expected = "duration span next instant counter flow async blob alert track task attribute";
    for name in expected.split(' ') {
        assert!(trace.items.iter().any(|item| item.name == format!("marker {name}")), "{name}");
    }
}

#[test]
#[ignore = "needs time for release builds"]
fn the_default_sdk_adds_at_most_150_kb() {
    let sandbox = Sandbox::default();
    let traced = program(&sandbox, "traced-hello", "", "");
    let added = growth(&sandbox, &traced);
    assert!(added <= 150_000, "{added} bytes");
    let command = sandbox.command(traced);
    assert!(Recorded::command(sandbox, &command, "").one("greet").end_ns.is_some());
}

#[test]
#[ignore = "needs binutils, and time for release builds"]
fn the_disabled_feature_compiles_every_macro_away() {
    let sandbox = Sandbox::default();
    let disabled = program(&sandbox, "every-macro", "--features fxtrace/disabled", "");
    let text = String::from_utf8_lossy(&fs::read(&disabled).unwrap()).into_owned();
    for trace_of_it in ["marker ", "a_category", "fxtrace"] {
        assert!(!text.contains(trace_of_it), "{trace_of_it}");
    }
    // The file grows by more: lld keeps the exception tables of functions that it discards.
    let code_bytes = |path: &PathBuf| {
        let sections = sandbox.run(sandbox.command("size").arg("-A").arg(path)).succeeded().stdout;
        let mut from_text = sections.split_whitespace().skip_while(|word| *word != ".text");
        from_text.nth(1).unwrap().parse::<u64>().unwrap()
    };
    let added = code_bytes(&disabled) - code_bytes(&program(&sandbox, "hello", "", ""));
    assert!(added < 2000, "{added} bytes");
    sandbox.run(&mut sandbox.command(disabled)).succeeded().said("0 arguments evaluated");
}

#[test]
#[ignore = "needs lld, and time for release builds"]
fn the_macros_link_with_bfd_and_lld() {
    for linker in ["bfd", "lld"] {
        let sandbox = Sandbox::default();
        let linked =
            program(&sandbox, "every-macro", "", &format!("-C link-arg=-fuse-ld={linker}"));
        assert_records_every_macro(sandbox, linked);
    }
}

#[test]
#[ignore = "needs a static glibc, and time for release builds"]
fn a_static_program_is_traced() {
    let sandbox = Sandbox::default();
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let linked = build(
        &format!("-p sdk-programs --bin every-macro --target {target}"),
        "-C target-feature=+crt-static",
        &format!("{target}/release/every-macro"),
        sandbox.path("static"),
    );
    assert_records_every_macro(sandbox, linked);
}
