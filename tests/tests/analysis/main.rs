//! The commands that read traces, run as users run them.

mod browser;
mod compare;
mod contrast;
mod convert;
mod explain;
mod fleet;
mod html;
mod inputs;
mod merge;
mod open;
mod otlp;
mod profiles;
mod report;
mod requests;
mod rewrite;
mod samples;
mod script;
mod secrets;
mod selection;
mod shop;
mod truth;
mod waits;

use fxtrace_tests::Sandbox;
use serde_json::Value;
use std::path::PathBuf;

/// Quotes, markup, a semicolon, a newline, and terminal escapes of both kinds.
const HOSTILE_NAME: &str = "a\"b' <script>alert(1)</script>&amp;]]>;c\nd\x1b[31m\u{9b}2Je";

/// What `trace LINE --json` prints.
#[track_caller]
fn json(sandbox: &Sandbox, line: &str) -> Value {
    let outcome = sandbox.run(sandbox.trace(line).arg("--json")).succeeded();
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// Runs `trace LINE`, which must fail and say `message`.
#[track_caller]
fn refused(sandbox: &Sandbox, line: &str, message: &str) {
    assert!(!sandbox.run(&mut sandbox.trace(line)).said(message).status.success(), "{line}");
}

/// What `trace LINE` prints.
#[track_caller]
fn printed(sandbox: &Sandbox, line: &str) -> String {
    sandbox.run(&mut sandbox.trace(line)).succeeded().stdout
}

/// Asserts that `text` has each of `lines`, however it is spaced.
#[track_caller]
fn assert_says(text: &str, lines: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in lines {
        assert!(words.contains(line), "no {line:?} in\n{text}");
    }
}

/// The members of the JSON array `list`.
#[track_caller]
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().expect("an array").iter()
}

/// The summary of the spans called `name` in a report.
#[track_caller]
fn span<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = items(&report["spans"]).find(|span| span["name"] == name);
    found.unwrap_or_else(|| panic!("no span {name:?} in {:#}", report["spans"]))
}

/// The integer `fields` of a JSON object.
#[track_caller]
fn numbers<const N: usize>(object: &Value, fields: [&str; N]) -> [u64; N] {
    fields.map(|field| object[field].as_u64().unwrap_or_else(|| panic!("no {field} in {object:#}")))
}

/// The traces, written by other tools, in the folder that `FXTRACE_SAMPLES` names. A relative path
/// starts at the project's root.
fn public_samples() -> Vec<PathBuf> {
    let folder = std::env::var_os("FXTRACE_SAMPLES").expect("FXTRACE_SAMPLES names a folder");
    let files =
        PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).join(folder).read_dir().unwrap();
    let mut traces: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    traces.retain(|path| path.extension().is_some_and(|extension| extension == "fxt"));
    assert!(!traces.is_empty());
    traces
}
